use serde_json::json;
use spile_api::{Date, Rewind, Timestamp};

use crate::rig::{KEYED, Rig};

fn position(members: serde_json::Value) -> Rewind {
    Rewind::Position(members.as_object().unwrap().clone())
}

fn new_year(year: u16) -> Rewind {
    Rewind::Time(Timestamp { date: Date { year, month: 1, day: 1 }, second: 0, ticks: 0 })
}

#[tokio::test]
async fn a_rewind_reaches_what_is_kept_and_a_refusal_names_the_earliest() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.retention.ms", "0");
    let mut capture = rig.open().await;
    for id in 1..=3 {
        rig.sql(&format!("INSERT INTO APP.T VALUES ({id}, 'v')"));
        capture.drain().await;
        if id == 1 {
            capture.acknowledge().await.unwrap();
        }
    }
    rig.sql("UPDATE {id}_LOG SET TS = '3000-06-01' WHERE N1 = 3");
    for (target, expected) in [
        (position(json!({ "batch": 3 })), Ok("c 2,v c 3,v")),
        (new_year(3000), Ok("c 3,v")),
        (new_year(3001), Ok("")),
        (position(json!({ "batch": 2 })), Err("That position is no longer kept")),
        (
            position(json!({ "batch": 9 })),
            Err("That position lies ahead, so changes would be skipped"),
        ),
        (
            position(json!({ "batch": "3" })),
            Err("A position needs the number batch, and can have the number seq"),
        ),
        (new_year(2000), Err("Changes from that time are no longer kept")),
    ] {
        match capture.source.locate(&capture.position, &target).await {
            Ok(earlier) => {
                let mut again = rig.open_as(1, spile_api::Start::At(&earlier)).await.unwrap();
                assert_eq!(Ok(again.drain().await.join(" ").as_str()), expected);
            }
            Err(error) => {
                assert_eq!(Err(error.cause.as_str()), expected);
                assert!(
                    error.remedy.starts_with(
                        r#"The earliest is the position {"batch":3,"seq":0}, or a time after 20"#
                    ),
                    "{error}"
                );
            }
        }
    }
}
