use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;
use serde_json::{Value, json};

use super::ChainStart::{Midstream, Snapshot};
use super::{Chain, Rows};

fn create_record(partition: i32, key: Option<&str>, value: Option<Value>) -> OwnedMessage {
    let value = value.map(|value| value.to_string().into_bytes());
    let key = key.map(|key| key.as_bytes().to_vec());
    OwnedMessage::new(value, key, "t".into(), Timestamp::NotAvailable, partition, 0, None)
}

/// Each step is an operation with the versions before and after it, or `x` for a tombstone. A
/// further digit is its chain, `i` marks an incremental read, and `b` another key and partition.
/// `declared` has `s` for a snapshot, `m` for a midstream start, `*` for more snapshots,
/// `w` for a rewind among those, and `i` for incremental reads.
fn follow_steps(declared: &str, steps: &str, has_key: bool) -> Chain {
    let mut chain = Chain::default();
    let starts = declared.chars().filter(|letter| "sm".contains(*letter));
    chain.expected.chain_starts =
        starts.map(|letter| if letter == 's' { Snapshot } else { Midstream }).collect();
    chain.expected.allows_more_chains = declared.contains('*');
    chain.expected.rewind_allowance = declared.matches('w').count();
    chain.expected.allows_incremental_reads = declared.contains('i');
    for step in steps.split(' ') {
        let get_digit = |index: usize| step.chars().nth(index)?.to_digit(10);
        let get_image = |index| get_digit(index).map(|version| json!({ "v": version }));
        let snapshot = step.contains('i').then_some("incremental");
        let source = json!({ "chain": get_digit(3).unwrap_or(1), "snapshot": snapshot });
        let value = json!({ "op": &step[..1], "before": get_image(1), "after": get_image(2), "source": source });
        let (partition, key) = if step.ends_with('b') { (1, "b") } else { (0, "a") };
        chain.follow(&create_record(
            partition,
            has_key.then_some(key),
            (step != "x").then_some(value),
        ));
    }
    chain
}

fn count_violations(declared: &str, steps: &str, has_key: bool) -> usize {
    follow_steps(declared, steps, has_key).violations.len()
}

#[test]
fn each_kind_of_fault_breaks_the_chain() {
    for (declared, steps, expected) in [
        ("s", "r-1 u12 d2- x c-3", 0),
        ("s", "r-1 u23", 1),
        ("s", "r-1 u12 u12", 1),
        ("s", "r-1 r-1", 1),
        ("s", "u12", 1),
        ("s", "c-1 x", 1),
        ("s", "c-1 u-2", 1),
        ("si", "r-1 r-2i u23", 0),
        ("si", "r-1 r-2i u13", 1),
        ("ss", "r-1 u12 r-22 u232", 0),
        ("sm", "r-1 u12 u23 u122 u232", 0),
        ("sm", "r-1 u12 u122 u122", 1),
        ("s", "r-12 u12", 1),
        ("m", "u122 u232", 0),
    ] {
        assert_eq!(count_violations(declared, steps, true), expected, "{declared}: {steps}");
    }
}

#[test]
fn a_new_chain_or_an_incremental_read_must_be_declared_and_hides_no_violation() {
    for (declared, steps, expected) in [
        ("s", "r-1 r-12", 1),
        ("s", "r-1 u122", 2),
        ("s", "r-1 r-2i", 1),
        ("sm", "r-1 r-12", 1),
        ("ss", "r-1 u23 r-32", 1),
        ("s*", "r-1 r-12 u453 r-54", 1),
        ("s*w", "r-1 r-12 u453 r-54", 0),
        ("s*w", "r-1 u452 u673", 1),
    ] {
        assert_eq!(count_violations(declared, steps, true), expected, "{declared}: {steps}");
    }
}

#[test]
fn the_first_event_of_a_key_after_a_snapshot_is_checked_in_any_partition_order() {
    for (steps, expected) in [
        ("r-1 r-1b r-12b u122", 1),
        ("r-1 r-1b u122 r-12b", 1),
        ("r-1 r-1b r-12b c-22", 1),
        ("r-1 r-1b r-12b d2-2", 1),
        ("r-1 r-1b r-12b d1-2 c-22", 0),
        ("r-1b r-12b r-1 u12 r-22", 0),
    ] {
        for declared in ["ss", "s*"] {
            assert_eq!(count_violations(declared, steps, true), expected, "{declared}: {steps}");
        }
    }
}

#[test]
fn a_snapshot_must_send_an_unchanged_row() {
    let rows = Rows { columns: vec!["v".into()], values: vec![vec![Some("1".into())]; 2] };
    assert!(follow_steps("ss", "r-1 r-1b r-12 r-12b", true).holds(&rows));
    assert!(!follow_steps("ss", "r-1 r-1b r-12", true).holds(&rows));
}

#[test]
fn rows_without_a_key_are_counted() {
    assert_eq!(count_violations("s", "r-1 r-2i", false), 1);
    assert_eq!(count_violations("s", "r-1 r-1 u12 d1-", false), 0);
    assert_eq!(count_violations("s", "r-1 d1- d1-", false), 1);
}

#[test]
fn images_are_compared_whole_and_by_column_name() {
    let read = json!({ "op": "r", "after": { "A": 1, "B": 2 } });
    for (before, changing_column, expected) in [
        (json!({ "B": 2, "A": 1 }), "", 0),
        (json!({}), "", 1),
        (json!({ "A": 1 }), "", 1),
        (json!({ "A": 1, "B": 2, "C": 3 }), "", 1),
        (json!({ "A": 1, "B": "__debezium_unavailable_value" }), "", 1),
        (json!({ "A": 1 }), "B", 0),
        (json!({ "A": 1, "B": 3 }), "B", 1),
    ] {
        let mut chain = Chain::default();
        chain.expected.changing_columns.insert(changing_column.into());
        for value in [read.clone(), json!({ "op": "d", "before": before })] {
            chain.follow(&create_record(0, Some("k"), Some(value)));
        }
        assert_eq!(chain.violations.len(), expected, "{before}");
    }

    let mut chain = Chain::default();
    chain.follow(&create_record(0, Some("k"), Some(read)));
    for (columns, values, expected) in
        [("AB", "12", true), ("BA", "21", true), ("BA", "12", false), ("A", "1", false)]
    {
        let columns = columns.chars().map(String::from).collect();
        let values = vec![values.chars().map(|value| Some(value.into())).collect()];
        assert_eq!(chain.holds(&Rows { columns, values }), expected);
    }
}
