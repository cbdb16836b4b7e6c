use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spile_hana_log::redo::backup::{identify, parse_name};
use spile_hana_log::redo::record::{Content, Scanner, Vector};
use spile_hana_log::redo::transactions::{Transactions, Watch};

use crate::rig::{KEYED, Rig};

#[test]
#[ignore = "needs the public samples in SPILE_TEST_DATA"]
fn shared_data_bytes_that_hana_wrote_are_accepted() {
    let read = |name: &str| {
        let text = std::fs::read_to_string(format!(
            "{}/redo/{name}.hex",
            std::env::var("SPILE_TEST_DATA").unwrap()
        ))
        .unwrap();
        hex::decode(text.trim()).unwrap()
    };
    let mut buffer = read("log-buffer-header");
    buffer.resize(128, 0);
    let Content::Buffer(header) = Scanner::at(4_652_672).next(&buffer, 4_652_672).unwrap().content
    else {
        panic!()
    };
    assert_eq!(
        (header.segment_start, &header.system_id, header.used_bytes),
        (4_652_672, b"HXE", 944)
    );
    assert_eq!(header.time_us / 1_000_000, 1_780_972_280);
    let insert = read("insert-column-vector");
    let vector = Vector::parse(&insert).unwrap();
    assert_eq!((vector.rows, vector.column_ids().collect()), (1, vec![201, 202, 203]));
}

#[test]
fn only_finished_backups_of_the_log_have_positions() {
    assert_eq!(
        parse_name("log_backup_5_0_5068115968_5068116992.1421572374350"),
        Some((5, 5_068_115_968, 5_068_116_992))
    );
    for name in [
        ".log_backup_5_0_1_2.3",
        "log_backup_0_0_0_0.1",
        "log_backup_5_0_9_2.3",
        "log_backup_5_0_1",
    ] {
        assert_eq!(parse_name(name), None);
    }
}

/// The fuzz target. `SPILE_FUZZ_ROUNDS` makes it run for longer.
#[test]
fn mutated_logs_cause_no_panic_and_yield_no_more_than_their_size() {
    let mut rig = Rig::new(KEYED);
    rig.fill(0..1200);
    rig.sql("UPDATE APP.T SET V = 'w' WHERE ID < 3; DELETE FROM APP.T WHERE ID < 9");
    rig.application.execute("INSERT INTO APP.T VALUES (10, 'twice')").unwrap_err();
    rig.simulator.back_up_log().unwrap();
    let container =
        rig.application.query("SELECT CONTAINER_ID FROM M_TABLE_VIRTUAL_FILES").unwrap()[0][0]
            .as_ref()
            .unwrap()
            .parse()
            .unwrap();
    let (original, mut random) =
        (std::fs::read(&rig.backups()[0]).unwrap(), StdRng::seed_from_u64(1));
    let slots: Vec<_> = (0..original.len() / 64)
        .filter(|slot| original[slot * 64..][..8] != [0; 8] && original[slot * 64] != 0x2A)
        .collect();
    let mut released = 0;
    for _ in 0..std::env::var("SPILE_FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap()) {
        let mut bytes = original.clone();
        for _ in 0..random.random_range(1..8) {
            let at = slots[random.random_range(0..slots.len())] * 64 + random.random_range(0..56);
            let extreme = [0, -1, i64::MAX, i64::MIN, random.random()][random.random_range(0..5)]
                .to_le_bytes();
            let width = [1, 4, 8][random.random_range(0..3)];
            bytes[at..at + width].copy_from_slice(&extreme[..width]);
        }
        let _ = identify(&bytes[..4096], &bytes[bytes.len() - 8192..]);
        let (window, start) = (&bytes[4096..random.random_range(4096..bytes.len())], 1 << 22);
        let (mut scanner, mut transactions) = (Scanner::at(start), Transactions::default());
        transactions.watched.insert(container, Watch::Table(vec![201]));
        let records = std::iter::from_fn(|| scanner.next(window, start))
            .map(|record| transactions.take(record))
            .count();
        assert!(records <= window.len() / 32 + 1 && transactions.released.len() <= records);
        released += transactions.released.len();
    }
    assert!(released > 0);
}
