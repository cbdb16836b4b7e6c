use spile_api::Slice;

use crate::rig::Rig;

/// Literals in ascending order, each with the text that Spile must read.
type Values<'a> = &'a [(&'a str, &'a str)];

const EMPTY_TIMESTAMP: (&str, &str) = ("''", "0000-00-00 00:00:00.0000000");
const FIRST_TIMESTAMP: (&str, &str) = ("'0001-01-01 00:00:00'", "0001-01-01 00:00:00.0000000");

/// Takes each value through a load and every kind of change, as the key K and as the value V.
async fn check(mut rig: Rig, type_name: &str, values: Values<'_>) {
    for (literal, _) in values {
        rig.sql(&format!("INSERT INTO APP.T VALUES ({literal}, {literal})"));
    }
    let mut capture = rig.open().await;
    assert!(capture.schema.columns.iter().all(|column| column.type_name == type_name));
    let rows: Vec<_> = values.iter().map(|(_, text)| format!("{text},{text}")).collect();
    // With one row a page, the load continues from every key.
    let mut job = capture.job(Slice::All);
    job.max_rows = 1;
    assert_eq!(rig.try_load(&job).await.unwrap(), rows, "{type_name} from the table");

    for (literal, text) in values {
        rig.sql(&format!(
            "UPDATE APP.T SET V = NULL WHERE K = {literal}; DELETE FROM APP.T WHERE K = {literal}; \
             INSERT INTO APP.T VALUES ({literal}, {literal})"
        ));
        let row = format!("{text},{text}");
        let expected =
            [format!("u {row} {text},NULL"), format!("d {text},NULL"), format!("c {row}")];
        assert_eq!(capture.drain().await, expected, "{type_name}");
    }
    assert_eq!(rig.try_load(&job).await.unwrap(), rows, "{type_name} from the log");
}

fn table_of(kind: &str) -> Rig {
    Rig::new(&format!("K {kind} PRIMARY KEY, V {kind}"))
}

#[tokio::test]
async fn older_text_types_are_exact_as_key_and_value() {
    let ascii = [("''", ""), ("' a'", " a"), ("'a''  '", "a'  ")];
    let national = [("''", ""), ("'007'", "007"), ("'ä😀 '", "ä😀 ")];
    for (name, values) in [
        ("CHAR", &[("' a  '", " a  "), ("'abcd'", "abcd")][..]),
        ("NCHAR", &[("'abc '", "abc "), ("'äö😀'", "äö😀")]),
        ("VARCHAR", &ascii),
        ("SHORTTEXT", &national),
        ("ALPHANUM", &[("''", ""), ("'0000'", "0000"), ("'0009'", "0009"), ("'0a'", "0a")]),
    ] {
        check(table_of(&format!("{name}(4)")), name, values).await;
    }
}

#[tokio::test]
async fn alphanum_digits_have_one_form_in_the_load_and_in_the_stream() {
    let mut rig = table_of("ALPHANUM(4)");
    rig.sql("INSERT INTO APP.T VALUES ('10', '1'); INSERT INTO APP.T VALUES ('9', '02')");
    let mut capture = rig.open().await;
    rig.sql("DELETE FROM APP.T WHERE K = '0009'");
    assert_eq!(rig.load(&capture).await, ["0009,0002", "0010,0001"]);
    assert_eq!(capture.drain().await, ["d 0009,0002"]);
}

#[tokio::test]
async fn binary_is_exact_as_key_and_value() {
    // SAP's reference has no BINARY, so the simulator lacks it. Here its catalog claims one.
    let rig = table_of("VARBINARY(2)");
    let renamed = "REPLACE(x.DATA_TYPE_NAME, 'VARBINARY', 'BINARY')";
    rig.simulator.intercept(move |sql| Some(sql.replace("x.DATA_TYPE_NAME", renamed)));
    check(rig, "BINARY", &[("X'0000'", "0000"), ("X'00FF'", "00FF"), ("X'FF00'", "FF00")]).await;
}

#[tokio::test]
async fn empty_and_extreme_times_are_exact_as_key_and_value() {
    let midnights = [("''", ""), ("'00:00:00'", "00:00:00"), ("'24:00:00'", "24:00:00")];
    let last_second = ("'9999-12-31 23:59:59'", "9999-12-31 23:59:59.0000000");
    let first_tick = ("'0001-01-01 00:00:00.0000001'", "0001-01-01 00:00:00.0000001");
    for (name, values) in [
        ("TIME", midnights),
        ("SECONDDATE", [EMPTY_TIMESTAMP, FIRST_TIMESTAMP, last_second]),
        ("TIMESTAMP", [EMPTY_TIMESTAMP, FIRST_TIMESTAMP, first_tick]),
    ] {
        check(table_of(name), name, &values).await;
    }
}

#[tokio::test]
async fn arrays_arrive_as_json_and_one_that_is_too_long_is_named() {
    let mut rig = Rig::new("ID INTEGER PRIMARY KEY, A INTEGER ARRAY, B NVARCHAR(5) ARRAY");
    rig.sql("INSERT INTO APP.T VALUES (1, ARRAY(3, NULL, 1), NULL)");
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (2, ARRAY(), ARRAY('a\"\\', '', 'null', '\n'))");
    assert_eq!(rig.load(&capture).await, [r#"1,["3",null,"1"],NULL"#]);
    assert_eq!(capture.drain().await, [r#"c 2,[],["a\"\\","","null","\u000a"]"#]);

    rig.sql(&format!("UPDATE APP.T SET A = ARRAY(0{})", ",0".repeat(5000)));
    assert_eq!(capture.page().await.unwrap_err().cause, "An array in A has over 5000 elements");
}
