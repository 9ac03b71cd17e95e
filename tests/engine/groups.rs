//! A group only prefixes names.

use crate::support::*;

fn verify(plan: &mut PlanBuilder<u64>) -> Handle<u64> {
    plan.snapshot("state", async |_, _| Ok(()));
    plan.group("data", |plan| plan.step("reads", async |cx| Ok(*cx.target())).handle())
}

#[test]
fn the_same_steps_can_be_in_a_plan_twice() {
    let mut plan = plan();
    let before = plan.group("before", verify);
    plan.step("upgrade", |_| pass(1));
    let after = plan.group("after", verify);
    plan.step("compare", async move |cx| Ok(ensure_eq!(cx.get(before)?, cx.get(after)?)));
    let ran = plan.go();
    let steps =
        ran.first().steps().map(|step| format!("{} at {:?}", step.name(), step.start().unwrap()));
    assert_eq!(
        list(steps),
        "before::data::reads at 0ns, upgrade at 0ns, after::data::reads at 1s, compare at 1s"
    );
    ran.assert_passed();
}

#[test]
fn bad_names_of_a_group_or_in_one_are_refused() {
    let refusal = |group: &str, step: &str| {
        let mut plan = plan();
        plan.group(group, |plan| plan.step(step, |_| pass(0)).handle());
        plan.build().unwrap_err()
    };
    assert_says(refusal(" ", "a"), &["group ' ' has an empty name"]);
    assert_says(refusal("a::b", "c"), &["group 'a::b' has '::' in its name"]);
    assert_says(refusal("a", "b::c"), &["step 'a::b::c' has '::' in its name"]);
    assert_says(refusal("a", ""), &["step 'a::' has an empty name"]);
    assert_says(refusal(&"g".repeat(600), &"s".repeat(600)), &["a name of 1,202 bytes"]);
}
