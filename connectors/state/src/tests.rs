use spile_api::{Change, Column, ColumnType, Event, Origin, Recall, Schema, TableId, Tag, Value};
use tempfile::TempDir;

use crate::{Pass, Record, Store, Treatment};

struct Rig {
    directory: TempDir,
    store: Store,
    schema: Schema,
    topic: Vec<Record>,
}

fn column(name: &str, default: Option<&str>) -> Column {
    Column {
        name: name.into(),
        kind: ColumnType::Text,
        nullable: true,
        type_name: "NVARCHAR".into(),
        length: Some(20),
        default: default.map(String::from),
    }
}

fn open(directory: &TempDir, secret: &[u8]) -> Store {
    Store::open(&directory.path().join("store"), secret, &[TableId::new("S", "T")], 1 << 20)
        .unwrap()
}

fn describe(events: &[Event]) -> String {
    let text = |row: &Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    let line = |Event { change, .. }: &Event| {
        let rows: Vec<_> = change.before().into_iter().chain(change.after()).map(text).collect();
        format!("{}{}", change.letter(), rows.join(">"))
    };
    events.iter().map(line).collect::<Vec<_>>().join(" ")
}

impl Rig {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let columns = vec![column("K", None), column("V", None)];
        let schema = Schema {
            database: "D".into(),
            id: TableId::new("S", "T"),
            columns,
            key: vec![0],
            unrecorded: Vec::new(),
            ..Schema::default()
        };
        Self { store: open(&directory, b"secret"), directory, schema, topic: Vec::new() }
    }

    /// `r` is a load's row, `+` one that is there, `-` a key that is not.
    fn see(&mut self, load: i64, treatment: Treatment, sightings: &str) -> String {
        let event = |(sighting, number): (&str, i64)| {
            let row: Vec<_> =
                sighting[1..].split(',').map(|text| Value::Text(text.into())).collect();
            let origin =
                Origin { tags: vec![Tag { group: 1, number, weight: 7 }], ..Origin::default() };
            match &sighting[..1] {
                "r" => Event { change: Change::Read { after: row }, origin },
                "+" => Event::present(row, origin),
                _ => Event::absent(&self.schema, row, origin),
            }
        };
        let mut events = sightings.split(' ').zip(1..).map(event).collect();
        self.topic.extend(
            self.store
                .reconcile(Pass { schema: &self.schema, load, treatment }, &mut events)
                .unwrap(),
        );
        describe(&events)
    }

    fn leftovers(&mut self, load: i64) -> String {
        let (pass, mut cursor) =
            (Pass { schema: &self.schema, load, treatment: Treatment::Differences }, Some(0));
        let (events, records) = self.store.leftovers(pass, &mut cursor, usize::MAX).unwrap();
        assert_eq!(cursor, None);
        self.topic.extend(records);
        describe(&events)
    }

    fn restart(self, secret: &[u8]) -> Self {
        drop(self.store);
        Self { store: open(&self.directory, secret), ..self }
    }

    fn replay(&self) -> u64 {
        self.topic.iter().for_each(|record| {
            self.store.replay(&self.schema.id, &record.key, record.value.as_deref()).unwrap()
        });
        self.store.get_summary(&self.schema.id).unwrap().record_count
    }
}

#[test]
fn sightings_become_an_unbroken_chain() {
    let mut rig = Rig::new();
    assert_eq!(rig.see(1, Treatment::Reads, "r1,a r2,a r2,b"), "r1,a r2,a u2,a>2,b");
    assert_eq!(rig.see(1, Treatment::Differences, "+1,a +1,b +3,a -2 -2 -9"), "u1,a>1,b c3,a d2,b");
    assert_eq!(rig.see(2, Treatment::Differences, "r1,b r4,a"), "c4,a");
    assert_eq!(rig.leftovers(2), "d3,a");
    assert_eq!(rig.see(3, Treatment::Silent, "r5,a"), "");
    assert_eq!(rig.see(3, Treatment::Differences, "-5"), "d5,a");
}

#[test]
fn rows_from_before_ddl_take_the_new_columns_and_those_under_an_old_key_go_silently() {
    let mut rig = Rig::new();
    rig.see(1, Treatment::Reads, "r1,a r2,a r3,a");
    rig.schema.columns.insert(1, column("NEW", Some("x")));
    assert_eq!(rig.see(2, Treatment::Differences, "r1,x,a r2,y,a"), "u2,x,a>2,y,a");
    assert_eq!(rig.leftovers(2), "d3,x,a");
    rig.schema.key = vec![0, 2];
    assert_eq!(rig.see(3, Treatment::Reads, "r1,x,a"), "r1,x,a");
    assert_eq!(rig.leftovers(3), "");
}

#[test]
fn with_keys_only_changes_are_still_told_from_repeats() {
    let mut rig = Rig::new();
    rig.schema.unrecorded = vec![1];
    assert_eq!(rig.see(1, Treatment::Differences, "+1,a +1,a +1,b -1"), "c1,a u1,b d1,NULL");
}

#[test]
fn a_change_of_what_is_stored_invents_neither_updates_nor_before_images() {
    let mut rig = Rig::new();
    rig.schema.unrecorded = vec![1];
    rig.see(1, Treatment::Reads, "r1,a r2,a r3,a");
    rig.schema.unrecorded.clear();
    assert_eq!(rig.see(2, Treatment::Differences, "r1,a r2,b"), "u2,b");
    assert_eq!(rig.leftovers(2), "d3,NULL");
    assert_eq!(rig.see(2, Treatment::Differences, "+1,b"), "u1,a>1,b");
    rig.schema.unrecorded = vec![1];
    assert_eq!(rig.see(3, Treatment::Differences, "r1,b r2,c"), "u2,c");
}

#[test]
fn only_a_checkpoint_lasts_and_the_topic_brings_back_the_rest() {
    let mut rig = Rig::new();
    rig.see(1, Treatment::Reads, "r1,salary r2,a");
    rig.store.checkpoint().unwrap();
    rig.see(1, Treatment::Differences, "-2 +3,a +4,a");
    let mut rig = rig.restart(b"secret");
    assert_eq!(
        rig.store.get_summary(&rig.schema.id).unwrap().record_count,
        3,
        "two rows and their shape"
    );
    assert_eq!(rig.replay(), 4);
    let held = rig.store.held(&rig.schema.id, 1, 2..=9, 0, 1).unwrap();
    assert_eq!((held.len(), &held[0].key[0]), (1, &Value::Text("3".into())));
    assert_eq!(rig.see(1, Treatment::Differences, "+1,salary +2,a -3"), "c2,a d3,a");

    let stored = rig
        .topic
        .iter()
        .filter_map(|record| record.value.clone())
        .chain([std::fs::read(rig.directory.path().join("store")).unwrap()]);
    assert!(stored.flatten().collect::<Vec<_>>().windows(6).all(|bytes| bytes != b"salary"));
    assert_eq!(rig.restart(b"another").replay(), 0);
}

#[test]
fn the_digest_depends_on_the_rows_alone_and_a_new_generation_empties_the_copy() {
    let get_summary = |sightings: &str| {
        let mut rig = Rig::new();
        sightings.split(' ').for_each(|sighting| _ = rig.see(1, Treatment::Differences, sighting));
        rig.store.checkpoint().unwrap();
        let rig = rig.restart(b"secret");
        let summary = rig.store.get_summary(&rig.schema.id).unwrap();
        rig.store.set_generation(&rig.schema.id, "another topic id").unwrap();
        assert_eq!(rig.store.get_summary(&rig.schema.id).unwrap().record_count, 0);
        rig.replay();
        assert_eq!(rig.store.get_summary(&rig.schema.id).unwrap(), summary);
        summary
    };
    let expected = get_summary("+1,a +2,b");
    assert_eq!(get_summary("+2,x +3,c +1,a +2,b -3"), expected);
    let swapped = get_summary("+1,b +2,a");
    assert!(swapped.record_count == expected.record_count && swapped.digest != expected.digest);
}

#[test]
fn a_damaged_file_gives_the_right_rows_or_is_deleted() {
    const PAGE_BYTES: usize = 4096;
    let mut rig = Rig::new();
    let rows: Vec<_> = (0..300).map(|key| format!("r{key},value")).collect();
    rig.see(1, Treatment::Reads, &rows.join(" "));
    rig.store.checkpoint().unwrap();
    let expected = rig.store.get_summary(&rig.schema.id).unwrap();
    let path = rig.directory.path().join("store");
    let original = std::fs::read(&path).unwrap();
    let bit_flips = (0..original.len()).step_by(211).map(|offset| (offset..offset + 1, false));
    let pages = (0..original.len()).step_by(PAGE_BYTES);
    let mut detection_count = 0;
    for (range, is_zeroed) in bit_flips.chain(pages.map(|start| (start..start + PAGE_BYTES, true)))
    {
        let mut damaged = original.clone();
        for byte in &mut damaged[range.clone()] {
            *byte = if is_zeroed { 0 } else { *byte ^ 4 };
        }
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("store");
        std::fs::write(&path, damaged).unwrap();
        let store = open(&directory, b"secret");
        let delete = |key: i32| {
            Event::absent(&rig.schema, vec![Value::Text(key.to_string().into())], Origin::default())
        };
        let mut events = (0..300).map(delete).collect();
        let pass = Pass { schema: &rig.schema, load: 1, treatment: Treatment::Differences };
        // An empty copy is what is left of a file whose damage was found at once.
        if store.get_summary(&rig.schema.id).unwrap() != expected {
            assert_eq!(store.get_summary(&rig.schema.id).unwrap().record_count, 0, "{range:?}");
        } else if store.reconcile(pass, &mut events).is_ok() {
            assert_eq!(describe(&events).matches(",value").count(), 300, "{range:?}");
        } else {
            assert!(!path.exists() && store.checkpoint().is_err(), "{range:?}");
            detection_count += 1;
        }
    }
    assert!(detection_count > 100, "{detection_count}");
}

#[test]
fn a_row_that_spans_pages_is_read_from_the_file() {
    let (mut rig, value) = (Rig::new(), "x".repeat(10_000));
    rig.see(1, Treatment::Reads, &format!("r1,{value}"));
    rig.store.checkpoint().unwrap();
    let mut rig = rig.restart(b"secret");
    assert_eq!(rig.see(1, Treatment::Differences, "-1"), format!("d1,{value}"));
}

#[test]
fn a_file_without_checksums_is_replaced() {
    let directory = TempDir::new().unwrap();
    let earlier_release = rusqlite::Connection::open(directory.path().join("store")).unwrap();
    earlier_release.execute_batch("CREATE TABLE shelves(number, name, next_offset, rows)").unwrap();
    drop(earlier_release);
    assert_eq!(open(&directory, b"secret").next_offset(&TableId::new("S", "T")).unwrap(), 0);
}

#[test]
fn the_disk_limit_is_named() {
    let mut rig = Rig::new();
    rig.store.ensure_room().unwrap();
    rig.see(1, Treatment::Silent, &format!("r1,{}", "x".repeat(2 << 20)));
    assert_eq!(
        rig.store.ensure_room().unwrap_err().cause,
        "The task's row store has reached its limit of 1 MB"
    );
}

#[test]
fn stored_records_of_format_1_open() {
    let mut rig = Rig::new();

    for line in include_str!("format-1.hex").lines() {
        let (key, value) = line.split_once(' ').unwrap();
        rig.store
            .replay(&rig.schema.id, &hex::decode(key).unwrap(), Some(&hex::decode(value).unwrap()))
            .unwrap();
    }
    assert_eq!(rig.see(1, Treatment::Differences, "-1"), "d1,a");
    assert!(
        rig.store
            .replay(&rig.schema.id, &[0; 16], Some(&[2]))
            .unwrap_err()
            .cause
            .contains("later format")
    );
}
