use std::fs::File;
use std::os::unix::fs::FileExt;

use spile_api::ErrorKind;
use spile_simulator::Switches;

use crate::rig::{KEYED, NO_SWEEPS, Rig};

#[tokio::test]
async fn backups_bridge_an_interruption_from_files_a_shipped_folder_or_an_agent() {
    for (backint, shipped) in [(false, false), (false, true), (true, false)] {
        let mut rig = Rig::with(KEYED, Switches::default(), |log| log.backint = backint);
        rig.set(&NO_SWEEPS);
        if shipped {
            let folder = rig.directory.path().join("log/backup");
            std::fs::write(folder.join(".log_backup_3_0_4194304_9194304.7"), "unfinished").unwrap();
            rig.set(&[("log.backup.path", folder.to_str().unwrap())]);
        }
        let mut consumer = rig.open().await;
        rig.sql("INSERT INTO APP.T VALUES (1, 'backup')");
        rig.rotate_all();
        rig.sql("INSERT INTO APP.T VALUES (2, 'online')");
        assert_eq!(consumer.next(2).await, "c1,backup c2,online");
        assert_eq!((consumer.said.gap, consumer.said.note), (None, None));
    }
}

#[tokio::test]
async fn a_lost_stretch_of_log_is_named_and_healed_without_a_reload() {
    let harms: [(fn(&Rig), _); 4] = [
        (|rig| rig.simulator.expire_log_backups().unwrap(), "has expired"),
        (|rig| std::fs::remove_file(&rig.backups()[0]).unwrap(), "has expired"),
        (
            |rig| {
                File::options()
                    .write(true)
                    .open(&rig.backups()[0])
                    .unwrap()
                    .set_len(13_000)
                    .unwrap()
            },
            "was cut short",
        ),
        (
            |rig| {
                File::options()
                    .write(true)
                    .open(&rig.backups()[0])
                    .unwrap()
                    .write_all_at(b"?", 30)
                    .unwrap()
            },
            "a layout that",
        ),
    ];
    for (harm, reason) in harms {
        let mut rig = Rig::new(KEYED);
        rig.set(&NO_SWEEPS);
        rig.fill(0..100);
        let mut consumer = rig.open().await;
        rig.sql("DELETE FROM APP.T WHERE ID = 5");
        rig.rotate_all();
        harm(&rig);
        assert_eq!(consumer.next(1).await, "d5,v");
        let gap = consumer.said.gap.unwrap();
        assert!(gap.starts_with("The log from position 41") && gap.contains(reason), "{gap}");
    }
}

#[tokio::test]
async fn a_torn_buffer_asks_for_a_sweep() {
    let mut rig = Rig::new(KEYED);
    let mut consumer = rig.open().await;
    let segment = File::options()
        .write(true)
        .open(rig.directory.path().join("log/online/logsegment_000_00000000.dat"))
        .unwrap();
    let end = segment.metadata().unwrap().len();
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    segment.write_all_at(&[0; 128], end + 128).unwrap();
    assert_eq!(consumer.next(1).await, "c1,a");
    assert!(consumer.said.note.unwrap().contains("a damaged buffer"));
}

#[tokio::test]
async fn an_agent_that_fails_hangs_or_never_ends_leaves_the_table_to_its_sweeps() {
    for (fault, said) in
        [("error", "#ERROR"), ("hang", "backint.timeout.ms"), ("endless", "it sent more than")]
    {
        let mut rig = Rig::with(KEYED, Switches::default(), |log| log.backint = true);
        rig.set(&[("backint.timeout.ms", if fault == "hang" { "300" } else { "60000" })]);
        let mut consumer = rig.open().await;
        let parameters = rig.directory.path().join("log/backint.cfg");
        std::fs::write(
            &parameters,
            format!("{}fault={fault}\n", std::fs::read_to_string(&parameters).unwrap()),
        )
        .unwrap();
        rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
        rig.rotate_all();
        assert_eq!(consumer.next(1).await, "c1,a");
        consumer
            .until(|consumer| consumer.said.note.as_ref().is_some_and(|note| note.contains(said)))
            .await;
    }
}

#[tokio::test]
async fn backups_of_another_history_are_a_gap() {
    let mut rig = Rig::new(KEYED);
    rig.set(&[("log.source", "archive")]);
    let mut consumer = rig.open().await;
    rig.rotate_all();
    File::options()
        .write(true)
        .open(&rig.backups()[1])
        .unwrap()
        .write_all_at(b"other", 80)
        .unwrap();
    let error = loop {
        if let Err(error) = consumer.step().await {
            break error;
        }
    };
    assert_eq!(
        (error.kind, error.cause.contains("another database history")),
        (ErrorKind::Gap, true)
    );
}
