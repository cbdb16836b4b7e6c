//! Loads, deltas, and what becomes of a subscription.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use spile_api::{Duties, ErrorKind, Position, Read, Rewind, Slice, Timestamp, now_ns};
use spile_simulator::{GatewayOptions, GatewaySwitches};

use crate::rig::{PROPERTIES, Rig, SET, configure, gateway, table, write};

fn switched(flip: fn(&mut GatewaySwitches)) -> GatewaySwitches {
    let mut switches = GatewaySwitches::default();
    flip(&mut switches);
    switches
}

#[tokio::test]
async fn rows_converge_through_lost_deltas_under_each_switch() {
    let flips: [fn(&mut GatewaySwitches); 9] = [
        |_| (),
        |switches| switches.replays_one_delta = true,
        |switches| switches.renews_idle_token = true,
        |switches| switches.sends_delta_link = false,
        |switches| switches.relative_links = true,
        |switches| switches.before_images = false,
        |switches| switches.inserts_as_updates = true,
        |switches| switches.deletes_hold_keys_only = true,
        |switches| switches.slow_packages = true,
    ];
    for flip in flips {
        println!("{:?}", switched(flip));
        let (mut rig, mut random) = (Rig::loaded(switched(flip)).await, StdRng::seed_from_u64(7));
        rig.assert_agrees();
        for round in 0..9 {
            write(&rig.gateway, 0, round + 1);
            for _ in 0..5 {
                match (random.random_range(1..30), random.random_range(0..4)) {
                    (id, 0) => rig.gateway.delete(SET, &[&id.to_string()]),
                    (id, _) => write(&rig.gateway, id, random.random_range(0..1000)),
                }
            }
            if round % 3 < 2 {
                rig.lose_a_delta().await;
                continue;
            }
            rig.catch_up().await.unwrap();
            rig.assert_agrees();
            assert_eq!(rig.catch_up().await.unwrap(), []);
        }
        assert_eq!(rig.reloads, []);
    }
}

#[tokio::test]
async fn the_token_moves_only_with_a_deltas_last_piece() {
    for replays in [true, false] {
        let mut rig = Rig::on(
            gateway(
                GatewayOptions {
                    switches: GatewaySwitches { replays, ..Default::default() },
                    ..Default::default()
                },
                0,
            ),
            &[("odp.page.size", "5000")],
        )
        .await
        .unwrap();
        rig.load().await.unwrap();
        let token = rig.position["token"].clone();
        (0..9000).for_each(|id| write(&rig.gateway, id, 1));
        while rig.read().await.unwrap().is_empty() {}
        assert_eq!((&rig.position["token"], &rig.position["sent"]), (&token, &json!(8192)));
        rig.reopen().await;
        match rig.catch_up().await {
            Ok(events) if replays => {
                assert_eq!((events.len(), &rig.position["sent"]), (9000, &json!(0)))
            }
            outcome => assert_eq!((outcome.unwrap_err().kind, replays), (ErrorKind::Gap, false)),
        }
    }
}

#[tokio::test]
async fn a_gateway_that_does_not_replay_is_a_gap_even_if_newer_changes_wait() {
    for newer in [0, 5] {
        let mut rig = Rig::loaded(switched(|switches| switches.replays = false)).await;
        write(&rig.gateway, 1, 1);
        rig.lose_a_delta().await;
        (0..newer).for_each(|id| write(&rig.gateway, 10 + id, 2));
        let error = rig.catch_up().await.unwrap_err();
        assert!(error.kind == ErrorKind::Gap && error.cause.contains("interrupted"), "{error}");
    }
}

#[tokio::test]
async fn a_replay_that_is_shorter_than_what_was_sent_is_a_gap() {
    let mut rig = Rig::loaded(GatewaySwitches::default()).await;
    rig.position["sent"] = json!(2);
    rig.reopen().await;
    write(&rig.gateway, 1, 1);
    assert_eq!(rig.catch_up().await.unwrap_err().kind, ErrorKind::Gap);
}

#[tokio::test]
async fn a_busy_queue_is_told_from_a_dead_token() {
    let mut rig = Rig::loaded(GatewaySwitches::default()).await;
    write(&rig.gateway, 1, 1);
    rig.gateway.set_busy(SET, true);
    assert_eq!(rig.catch_up().await.unwrap_err().kind, ErrorKind::Busy);
    rig.gateway.set_busy(SET, false);
    rig.catch_up().await.unwrap();
    rig.assert_agrees();

    rig.gateway.end_subscription(SET);
    let error = rig.catch_up().await.unwrap_err();
    assert!(error.kind == ErrorKind::Gap && error.cause.contains("been ended"), "{error}");
    let ours = rig.position.clone();
    rig.load().await.unwrap();
    rig.position = ours;
    rig.reopen().await;
    let error = rig.catch_up().await.unwrap_err();
    assert!(error.kind == ErrorKind::Gap && error.cause.contains("another reader"), "{error}");
    assert_eq!(rig.reloads, []);
}

#[tokio::test]
async fn copies_leave_the_subscription_alone_and_take_no_condition() {
    let rig = Rig::loaded(GatewaySwitches::default()).await;
    let (tokens, mut loader) = (rig.gateway.tokens(SET), rig.connector.loader().await.unwrap());
    let copy = spile_api::Job { as_of: Position::new(), ..rig.job(Slice::All) };
    for mut job in [copy, rig.job(Slice::Matching(None))] {
        job.max_rows = 100;
        let chunk = loader.split(&job, "").await.unwrap().remove(0);
        let rows = loader.read(&job, &chunk.cursor).await.unwrap();
        assert_eq!((rows.events.len(), rows.next, rows.position), (20, None, None));
    }
    assert_eq!(rig.gateway.tokens(SET), tokens);
    let refused = loader.split(&rig.job(Slice::Matching(Some("Id = 1".into()))), "").await;
    assert!(refused.err().unwrap().cause.contains("no SQL condition"));
}

#[tokio::test]
async fn a_cursor_of_another_process_or_one_used_twice_restarts_the_load() {
    let rig = Rig::on(gateway(GatewayOptions::default(), 20), &[]).await.unwrap();
    let (job, mut loader) = (rig.job(Slice::All), rig.connector.loader().await.unwrap());
    let start = loader.split(&job, "").await.unwrap().remove(0).cursor;
    let cursor = loader.read(&job, &start).await.unwrap().next.unwrap();
    let mut other = configure(&rig.gateway, &[]).unwrap().loader().await.unwrap();
    assert_eq!(other.read(&job, &cursor).await.err().unwrap().kind, ErrorKind::Outdated);
    assert!(loader.read(&job, &cursor).await.is_ok());
    assert_eq!(loader.read(&job, &cursor).await.err().unwrap().kind, ErrorKind::Outdated);
}

#[tokio::test]
async fn a_new_property_is_announced_and_loaded_as_differences() {
    let mut rig = Rig::loaded(GatewaySwitches::default()).await;
    rig.gateway.define(SET, 1, &format!("{PROPERTIES}, Note String(9)"));
    rig.gateway.write(SET, &["1", "1.00", "NULL", "ä\"\\"]);
    rig.catch_up().await.unwrap();
    assert_eq!((rig.schema.columns.len(), &rig.reloads[..]), (4, &[Slice::Differences][..]));
    rig.assert_agrees();
}

#[tokio::test]
async fn a_new_type_of_the_key_starts_a_new_chain() {
    let mut rig = Rig::loaded(GatewaySwitches::default()).await;
    rig.gateway.define(SET, 1, &PROPERTIES.replace("Int32", "Int64"));
    rig.reopen().await;
    rig.catch_up().await.unwrap();
    assert_eq!(rig.reloads, [Slice::All]);
}

#[tokio::test]
async fn a_key_of_all_properties_needs_a_real_one() {
    let start = || {
        gateway(
            GatewayOptions {
                switches: switched(|switches| switches.key_lists_everything = true),
                ..Default::default()
            },
            3,
        )
    };
    let refused = Rig::on(start(), &[]).await.err().unwrap();
    assert!(refused.remedy.contains("odp.key.columns"), "{refused}");
    let settings =
        [("odp.key.columns", " factsofitems : id ;"), ("column.exclude.list", ".*[.]day")];
    let mut rig = Rig::on(start(), &settings).await.unwrap();
    rig.load().await.unwrap();
    assert_eq!((rig.schema.key_names(), rig.schema.columns.len()), (vec!["Id"], 2));
    let typos =
        [("odp.key.columns", "FactsOfITEMS:ODQ_CHANGEMODE;Other:Id"), ("column.exclude.list", "x")];
    let inventory = configure(&rig.gateway, &typos).unwrap().inventory().await.unwrap();
    assert_eq!((inventory.tables, inventory.unmatched.len()), (vec![table()], 3));
}

#[tokio::test]
async fn a_rewind_resends_from_a_listed_token() {
    let mut rig = Rig::loaded(switched(|switches| switches.replays_one_delta = true)).await;
    for id in 1..4 {
        write(&rig.gateway, id, id);
        rig.catch_up().await.unwrap();
    }
    let to = |token: &str| Rewind::Position([("token".into(), json!(token))].into_iter().collect());
    let at = |time_ms| Rewind::Time(Timestamp::from_epoch_ms(time_ms).unwrap());
    let (tokens, present) = (rig.gateway.tokens(SET), rig.position.clone());
    for target in [to("D1"), at(0)] {
        assert!(rig.source.locate(&present, &target).await.unwrap_err().cause.contains(&tokens[0]));
    }
    assert_eq!(rig.source.locate(&present, &at(now_ns() / 1_000_000)).await.unwrap(), present);
    rig.position = rig.source.locate(&present, &to(&tokens[1])).await.unwrap();
    assert!(rig.source.locate(&rig.position, &to(&tokens[3])).await.is_err());
    rig.reopen().await;
    let resent = |events: Vec<spile_api::Event>| {
        Vec::from_iter(events.iter().map(|event| event.origin.resent))
    };
    assert_eq!(resent(rig.catch_up().await.unwrap()), [true, true]);
    write(&rig.gateway, 9, 9);
    assert_eq!(resent(rig.catch_up().await.unwrap()), [false]);
}

#[tokio::test]
async fn a_stop_delivers_the_last_delta_and_ends_only_its_own_subscription() {
    let mut rig = Rig::loaded(GatewaySwitches::default()).await;
    write(&rig.gateway, 1, 1);
    rig.source.finish(&table()).await.unwrap();
    while rig.read().await.unwrap().is_empty() {}
    assert!(matches!(
        rig.source.read(&table(), usize::MAX).await,
        Ok(Read::Ended { dropped: false })
    ));
    rig.assert_agrees();
    for was_sent in [false, true, true] {
        rig.source.remove(&table(), was_sent).await.unwrap();
        assert_eq!(rig.gateway.is_subscribed(SET), !was_sent);
    }
}

#[tokio::test]
async fn the_keeper_ends_an_orphans_subscription_but_not_a_successors() {
    for succeeded in [false, true] {
        let mut rig = Rig::loaded(GatewaySwitches::default()).await;
        let mut keeper = rig.connector.keeper().await.unwrap();
        let mut duties = Duties { orphaned: true, ..Duties::default() };
        assert!(keeper.tend(&duties).await.unwrap()[&table()].recording);
        if succeeded {
            rig.load().await.unwrap();
        }
        duties.remove.insert(table());
        assert!(keeper.tend(&duties).await.unwrap().is_empty());
        assert_eq!(rig.gateway.is_subscribed(SET), succeeded);
    }
}
