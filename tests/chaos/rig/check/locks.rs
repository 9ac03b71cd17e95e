//! Locks and concurrency slots are never shared wrongly, nor given up early.

use super::Checked;
use super::view::*;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Resource {
    Key(u8),
    Slot { plan: usize, step: usize },
}

pub struct Hold<'a> {
    call: &'a Call,
    /// The attempt whose key this call may borrow.
    lender: Option<usize>,
    /// Whether its lane keeps it, and so lends it once the call has ended.
    kept: bool,
    resource: Resource,
    /// How many may hold it at once; `None` for a shared key.
    room: Option<usize>,
    pub from: Moment,
    /// It must last until this moment.
    until: Moment,
    /// It may last until this one.
    pub latest: Moment,
}

pub fn holds<'a>(case: &Case<'a>) -> Vec<Hold<'a>> {
    let mut holds = Vec::new();
    for lane in &case.lanes {
        for &call in &lane.calls {
            let snapshot_end =
                lane.failures_of(call).filter(|fail| fail.counts()).filter_map(|fail| {
                    let window = lane
                        .snapshots
                        .iter()
                        .find(|it| it.open == fail.known || it.spans(fail.known))?;
                    (!matches!(fail.cause, Cause::CallDrop(_)))
                        .then_some(window.close.min(case.aborted))
                });
            let failed_until = snapshot_end.max().unwrap_or(0);
            for ask in
                case.trace.asks.iter().filter(|ask| ask.call == call.id && ask.granted != NEVER)
            {
                let lender = lane.lineage(call.parent).last().map(|it| it.id);
                let until =
                    if ask.released_early { ask.released } else { ask.released.max(failed_until) };
                // A guard that is withheld is never dropped, and its key goes with the lane.
                let until = until.min(lane.calls.iter().map(|it| it.dropped).max().unwrap_or(0));
                let latest = settled(lane, ask.released);
                let (resource, room, from) = (Resource::Key(ask.key), Some(1), ask.granted);
                holds.push(Hold {
                    call,
                    lender,
                    kept: ask.kept,
                    resource,
                    room,
                    from,
                    until,
                    latest,
                });
            }
            let Role::Attempt { step } = call.role else { continue };
            let undone =
                lane.cleanups_of(call).map(|it| it.ended()).fold(call.dropped, Moment::max);
            let retried = lane.retry_of(call).is_some();
            let until = call.ended().max(failed_until).max(if retried { undone } else { 0 });
            let at_rest =
                lane.cleanups_of(call).map(|it| end_of_cleanup(lane, it)).fold(undone, Moment::max);
            let latest = match lane.may_retry(call) {
                true if !retried => end_of_steps(lane, call, at_rest),
                true => at_rest,
                false => call.dropped,
            };
            let latest = settled(lane, latest);
            let spec = &lane.spec.steps[step];
            let mut keys: Vec<u8> = spec.locks.iter().map(|lock| lock.key).collect();
            keys.sort();
            keys.dedup();
            let exclusive = |key| spec.locks.iter().any(|lock| lock.key == key && lock.exclusive);
            let keys =
                keys.into_iter().map(|key| (Resource::Key(key), exclusive(key).then_some(1)));
            let slot =
                spec.concurrency.map(|room| (Resource::Slot { plan: lane.plan, step }, Some(room)));
            for (resource, room) in keys.chain(slot) {
                holds.push(Hold {
                    call,
                    lender: None,
                    kept: false,
                    resource,
                    room,
                    from: call.began,
                    until,
                    latest,
                });
            }
        }
    }
    holds
}

/// The hold of an attempt whose retry was given up ends with the lane's steps. Those wait for any
/// cleanup that is then undoing another attempt.
fn end_of_steps(lane: &Lane<'_>, attempt: &Call, undone: Moment) -> Moment {
    let calls = || lane.calls.iter().filter(|it| it.lane_attempt == attempt.lane_attempt);
    let end = calls().filter(|it| it.is_attempt()).map(|it| it.dropped).fold(undone, Moment::max);
    let undoing = calls().filter(|it| it.is_cleanup() && it.began < end);
    undoing.map(|it| end_of_cleanup(lane, it)).fold(end, Moment::max)
}

/// A cleanup lasts until the monitors and tasks that it started have had their last look.
fn end_of_cleanup(lane: &Lane<'_>, cleanup: &Call) -> Moment {
    let nearest = |call: &Call| lane.lineage(Some(call.id)).find(|it| it.is_cleanup());
    let its_own = lane.calls.iter().filter(|it| nearest(it).is_some_and(|it| it.id == cleanup.id));
    its_own.map(|it| it.ended()).fold(0, Moment::max)
}

/// The end of the snapshots that follow one another from that moment's time on.
fn settled(lane: &Lane<'_>, moment: Moment) -> Moment {
    lane.trace.last_at(super::timing::after_snapshots(lane, lane.trace.time(moment)))
}

pub fn check(case: &Case<'_>) -> Checked {
    let holds = holds(case);
    for hold in &holds {
        let mut others = holds.iter().filter(|other| {
            other.resource == hold.resource
                && (other.from < hold.from && hold.from < other.until)
                && other.call.id != hold.call.id
                && hold.lender != Some(other.call.id)
                && !(other.kept
                    && other.call.lane == hold.call.lane
                    && other.call.ended() < hold.from)
        });
        let clash = match hold.room {
            Some(room) => others.nth(room - 1),
            None => others.find(|other| other.room.is_some()),
        };
        require!(
            clash.is_none(),
            "no lock or slot is shared wrongly",
            "{} took {:?} from {}",
            hold.call,
            hold.resource,
            clash.unwrap().call
        );
    }
    case.lanes.iter().try_for_each(|lane| asks(case, lane))
}

fn asks(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    for ask in &case.trace.asks {
        let call = &case.trace.calls[ask.call];
        if call.lane != Some(lane.index) || call.is_hook() {
            continue;
        }
        let mut earlier =
            case.trace.asks.iter().filter(|it| it.call == call.id && it.granted < ask.asked);
        let spec = call.step().map(|step| &lane.spec.steps[step]);
        let holding = earlier.clone().any(|it| it.released > ask.asked)
            || spec.is_some_and(|it| !it.locks.is_empty());
        require!(!holding || ask.granted == NEVER, "a second key is refused", "{call}");
        let before_retry = call.is_cleanup()
            && lane.owner(call.parent).is_none_or(|it| !it.is_attempt() || lane.may_retry(it));
        let excused = holding
            || before_retry
            || earlier.next().is_some()
            || spec.is_some_and(|it| it.concurrency.is_some());
        require!(
            ask.refused == NEVER || call.cancelled <= ask.refused || excused,
            "a first key is not refused",
            "{call}"
        );
    }
    Ok(())
}
