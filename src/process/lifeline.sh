# Reads what a run has started until its pipe closes, and then stops whatever is still listed.
# A line is a key and its new entry, which is empty once that thing is gone.
trap '' HUP INT QUIT TERM
last=0 spares_folders=
while read -r key entry; do
    case $key in
    spare) spares_folders=1 ;;
    *)
        eval "entry$key=\$entry"
        [ "$key" -gt "$last" ] && last=$key
        ;;
    esac
done

each() {
    key=0
    while [ "$key" -le "$last" ]; do
        eval "entry=\$entry$key"
        case $entry in "$1 "*) "$1" "${entry#* }" ;; esac
        key=$((key + 1))
    done
}

groups= marks= memory= seconds=0
program() {
    # Its group, its stop signal, its grace, its two marks, and then its shared memory.
    set -- $1
    if [ "$1" != unknown ]; then
        kill -s "$2" -- "-$1" && kill -s CONT -- "-$1" && groups="$groups -$1"
    fi
    [ "$3" -gt "$seconds" ] && seconds=$3
    marks="$marks -e $4 -e $5"
    shift 5
    memory="$memory $*"
}
each program

rest= is_asked= ticks=0
while [ -n "$marks" ]; do
    live=
    for group in $groups; do kill -0 -- "$group" && live="$live $group"; done
    groups=$live
    rest=$(grep -lsF $marks /proc/[0-9]*/environ | cut -d/ -f3)
    for id in $(grep -lsF $marks /proc/[0-9]*/limits | cut -d/ -f3); do
        # A limit is a mark only together with this flag.
        flags=$(sed 's/.*) //' "/proc/$id/stat" | cut -d' ' -f7)
        [ $((${flags:-0} & 128)) != 0 ] && rest="$rest $id"
    done
    if [ ! -d /proc/self ]; then
        # macOS. The list is taken first, so that it does not have the search itself.
        all=$(ps -axEww -o pid= -o command=)
        rest=$(printf '%s\n' "$all" | grep -F $marks | awk '{ print $1 }')
    fi
    [ -z "$groups$rest" ] && break
    if [ "$ticks" -ge $((seconds * 10)) ]; then
        while read -r _ segment _ _ creator _; do
            for id in $rest; do [ "$id" = "$creator" ] && ipcrm -m "$segment"; done
        done </proc/sysvipc/shm
        kill -s KILL -- $groups $rest
        break
    elif [ -z "$is_asked" ] && { [ -z "$groups" ] || [ "$ticks" -ge $((seconds * 5)) ]; }; then
        is_asked=1
        kill -s TERM $rest
        kill -s CONT $rest
    fi
    sleep 0.1
    ticks=$((ticks + 1))
done

# What was killed takes a moment to let go of its memory.
[ -n "$groups$rest" ] && sleep 0.5
for piece in $memory; do
    case $piece in
    /*) grep -qs " $piece\$" /proc/[0-9]*/maps || rm -f -- "$piece" ;;
    *) ipcrm -m "$piece" ;;
    esac
done

folder() {
    [ -n "$spares_folders" ] || rm -rf -- "$1" || { chmod -R u+rwx "$1" && rm -rf -- "$1"; }
}
each folder
