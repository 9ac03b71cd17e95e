//! Where reports go by default, however cargo lays out its builds.

use crate::package::Package;

tests![
    reports_follow_the_target_folder_and_not_the_build_folder,
    with_nextest_reports_outlive_an_archive,
];

fn reports_follow_the_target_folder_and_not_the_build_folder() {
    const NEW_LAYOUT: &str = "-Zbuild-dir-new-layout";
    for (config, flags, target) in [
        ("", "", "target"),
        ("build.build-dir = 'builds'", "", "target"),
        ("build = { build-dir = 'builds', target-dir = 'out' }", "", "out"),
        ("", "--target-dir out", "out"),
        ("", NEW_LAYOUT, "target"),
        ("build.build-dir = 'builds'", NEW_LAYOUT, "target"),
        ("", &format!("{NEW_LAYOUT} --target-dir out"), "out"),
    ] {
        let package = Package::new();
        package.write(".cargo/config.toml", config);
        package.build(flags);
        package.run(&format!("cargo test --test e2e {flags}"), &[]).exits(0);
        let expected = format!("{target}/laneway/ci-fixtures/a");
        assert_eq!(package.glob("*/laneway/*/*"), [expected], "{config} {flags}");
    }
}

fn with_nextest_reports_outlive_an_archive() {
    let package = Package::new();
    package.build("");
    package.run("cargo nextest archive --archive-file e2e.tar.zst --zstd-level 1", &[]).exits(0);
    // The machine that runs an archive need not have cargo.
    for line in ["cargo nextest", "CARGO=/nowhere cargo-nextest nextest"] {
        package.run(&format!("rm -r target; {line} run --archive-file e2e.tar.zst"), &[]).exits(0);
        assert_eq!(package.glob("target/laneway/*/*"), ["target/laneway/ci-fixtures/a"]);
    }
}
