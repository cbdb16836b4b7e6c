use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value as Json, json};
use spile_api::{
    Change, ColumnType as Type, Date, Ddl, DdlKind, Result, TableId, Time, Timestamp, Value,
};

use super::rig::{AVRO, NOW_NS, Rig, random_value, row, schema};
use crate::format::check_collisions;
use spile_api::text;

/// The key, value and header of each record, as text.
fn encode(
    settings: &[(&str, &str)],
    kind: Type,
    change: Change,
) -> Result<Vec<[Option<String>; 3]>> {
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    let sent = Rig::new(settings).send(&schema(kind), vec![change])?.into_iter();
    Ok(sent
        .map(|sent| [sent.key.map(text), sent.value.map(text), sent.headers.into_iter().next()])
        .collect())
}

/// The JSON text of the second column.
fn written(setting: (&str, &str), kind: Type, value: &Value) -> Result<String> {
    let message = encode(&[setting], kind, Change::Read { after: row(value.clone()) })?.remove(0)
        [1]
    .take()
    .unwrap();
    let start = message.find(r#""V":"#).unwrap() + 4;
    let end = message.find(r#"},"source""#).or(message.find(r#"}],"database""#)).unwrap();
    Ok(message[start..end].into())
}

fn creates(values: impl IntoIterator<Item = Value>) -> Vec<Change> {
    values.into_iter().map(|value| Change::Create { after: row(value), old_key: None }).collect()
}

#[test]
fn each_value_is_exact_in_each_format() {
    let date = |year, month, day| Date { year, month, day };
    let stamp = |date, second, ticks| Value::Timestamp(Timestamp { date, second, ticks });
    let decimal = |unscaled, scale| Value::Decimal { unscaled, scale };
    let money = Type::Decimal { precision: 38, scale: 2 };
    #[rustfmt::skip]
    let cases = [
        (Type::Text, Value::Null, "null", "null"),
        (Type::Text, Value::Unavailable, r#""__debezium_unavailable_value""#, r#""__debezium_unavailable_value""#),
        (Type::Bytes, Value::Unavailable, r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#, r#""__debezium_unavailable_value""#),
        (Type::Boolean, Value::Boolean(true), "true", r#""true""#),
        (Type::UInt8, Value::Int(255), "255", r#""255""#),
        (money, decimal(1234, 2), r#""BNI=""#, r#""12.34""#),
        (money, decimal(-1, 2), r#""/w==""#, r#""-0.01""#),
        (money, decimal(0, 2), r#""AA==""#, r#""0.00""#),
        (money, decimal(128, 2), r#""AIA=""#, r#""1.28""#),
        (money, decimal(-128, 2), r#""gA==""#, r#""-1.28""#),
        (money, decimal(9_999_999_999, 2), r#""AlQL4/8=""#, r#""99999999.99""#),
        (Type::FloatingDecimal, decimal(15, 1), r#"{"scale":1,"value":"Dw=="}"#, r#""1.5""#),
        (Type::Float32, Value::Float32(0.1), "0.1", r#""0.1""#),
        (Type::Text, Value::Text("a\"\n😀".into()), r#""a\"\n😀""#, r#""a\"\n😀""#),
        (Type::Text, Value::Utf16(vec![0x61, 0xd83d]), r#""\u0061\ud83d""#, r#""\u0061\ud83d""#),
        (Type::Bytes, Value::Bytes(vec![0, 0xff]), r#""AP8=""#, r#""\u0000ÿ""#),
        (Type::Date, Value::Date(date(2024, 2, 29)), "19782", r#""2024-02-29""#),
        (Type::Date, Value::Date(Date::EMPTY), "-719163", r#""0000-00-00""#),
        (Type::Time, Value::Time(Time(86_400)), "86400000", r#""24:00:00""#),
        (Type::Time, Value::Time(Time::EMPTY), "-1000", r#""""#),
        (Type::SecondTimestamp, stamp(date(9999, 12, 31), 86_399, 0), "253402300799000", r#""9999-12-31 23:59:59""#),
        (Type::Timestamp, stamp(date(1, 1, 1), 0, 1), r#""0001-01-01T00:00:00.0000001Z""#, r#""0001-01-01 00:00:00.0000001""#),
        (Type::Timestamp, stamp(date(9999, 12, 31), 86_399, 9_999_999), r#""9999-12-31T23:59:59.9999999Z""#, r#""9999-12-31 23:59:59.9999999""#),
    ];
    for (kind, value, debezium, canal) in cases {
        assert_eq!(written(("message.format", "debezium"), kind, &value).unwrap(), debezium);
        assert_eq!(written(("message.format", "canal"), kind, &value).unwrap(), canal);
    }
}

#[test]
fn each_mode_holds_a_value_exactly_or_says_that_it_cannot() {
    const TIMES: &str = "time.precision.mode";
    for (setting, kind, value, expected) in [
        (
            (TIMES, "adaptive"),
            Type::Date,
            "1500-02-29",
            Err("V holds 1500-02-29, a day of the Julian"),
        ),
        ((TIMES, "isostring"), Type::Date, "1500-02-29", Ok(r#""1500-02-29Z""#)),
        (
            (TIMES, "microseconds"),
            Type::Timestamp,
            "9999-12-31 23:59:59.999999",
            Ok("253402300799999999"),
        ),
        ((TIMES, "microseconds"), Type::Timestamp, "1969-12-31 23:59:59.5", Ok("-500000")),
        (
            (TIMES, "microseconds"),
            Type::Timestamp,
            "2024-01-01 00:00:00.0000001",
            Err("with more digits"),
        ),
        ((TIMES, "adaptive_time_microseconds"), Type::Time, "24:00:00", Ok("86400000000")),
        (
            (TIMES, "nanoseconds"),
            Type::Timestamp,
            "2262-04-11 23:47:16.8547758",
            Ok("9223372036854775800"),
        ),
        (
            (TIMES, "nanoseconds"),
            Type::Timestamp,
            "2262-04-11 23:47:16.8547759",
            Err("beyond the years"),
        ),
        ((TIMES, "nanoseconds"), Type::SecondTimestamp, "0001-01-01", Err("beyond the years")),
        ((TIMES, "connect"), Type::Time, "", Err("the empty time")),
        ((TIMES, "connect"), Type::Date, "1969-12-31", Ok("-1")),
        ((TIMES, "sql"), Type::SecondTimestamp, "", Ok(r#""0000-12-31 00:00:00""#)),
        (
            ("decimal.handling.mode", "double"),
            Type::FloatingDecimal,
            "1E400",
            Err("beyond the range"),
        ),
        (
            ("decimal.handling.mode", "double"),
            Type::FloatingDecimal,
            "1E-400",
            Err("beyond the range"),
        ),
        (("binary.handling.mode", "hex"), Type::Bytes, "FBFF", Ok(r#""fbff""#)),
        (("binary.handling.mode", "base64-url-safe"), Type::Bytes, "FBFF", Ok(r#""-_8=""#)),
    ] {
        match (written(setting, kind, &text::value(value, kind).unwrap()), expected) {
            (Err(error), Err(expected)) => assert!(
                error.cause.starts_with("The change of ID=1: ") && error.cause.contains(expected),
                "{error}"
            ),
            (actual, _) => assert_eq!(
                actual.as_deref().map_err(|error| error.cause.as_str()),
                expected,
                "{setting:?}"
            ),
        }
    }
    let refusal = Rig::new(&AVRO)
        .send(&schema(Type::Text), creates([Value::Utf16(vec![0xd83d])]))
        .err()
        .unwrap();
    assert!(refusal.cause.contains("a lone surrogate"), "{refusal}");
}

const KINDS: [Type; 15] = [
    Type::Boolean,
    Type::UInt8,
    Type::Int16,
    Type::Int32,
    Type::Int64,
    Type::Decimal { precision: 38, scale: 5 },
    Type::FloatingDecimal,
    Type::Float32,
    Type::Float64,
    Type::Text,
    Type::Bytes,
    Type::Date,
    Type::Time,
    Type::SecondTimestamp,
    Type::Timestamp,
];

/// Reads a value as a consumer would, with no code of the encoders.
fn read_avro(value: apache_avro::types::Value, kind: Type) -> Value {
    use apache_avro::types::Value as Avro;
    let unscaled = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(-i128::from(bytes[0] >> 7), |number, byte| number << 8 | i128::from(*byte))
    };
    let at = |seconds| {
        text::value(
            &jiff::Timestamp::from_second(seconds).unwrap().strftime("%F %T").to_string(),
            kind,
        )
        .unwrap()
    };
    match (value, kind) {
        (Avro::Union(_, inner), _) => read_avro(*inner, kind),
        (Avro::Null, _) => Value::Null,
        (Avro::Boolean(value), _) => Value::Boolean(value),
        (Avro::Int(days), Type::Date) => at(i64::from(days) * 86_400),
        (Avro::Int(millis), Type::Time) => Value::Time(Time(millis / 1000)),
        (Avro::Long(millis), Type::SecondTimestamp) => at(millis / 1000),
        (Avro::Int(number), _) => Value::Int(number.into()),
        (Avro::Long(number), _) => Value::Int(number),
        (Avro::Float(number), _) => Value::Float32(number),
        (Avro::Double(number), _) => Value::Float64(number),
        (Avro::Bytes(bytes), _) => Value::Bytes(bytes),
        (Avro::String(text), Type::Timestamp) => {
            text::value(text.trim_end_matches('Z'), kind).unwrap()
        }
        (Avro::String(text), _) => Value::Text(text.into()),
        (Avro::Decimal(decimal), _) => {
            Value::Decimal { unscaled: unscaled(&Vec::try_from(decimal).unwrap()), scale: 5 }
        }
        (Avro::Record(fields), _) => match &fields[..] {
            [(_, Avro::Int(scale)), (_, Avro::Bytes(bytes))] => {
                Value::Decimal { unscaled: unscaled(bytes), scale: *scale as i16 }
            }
            _ => read_avro(
                fields
                    .into_iter()
                    .rfind(|(name, _)| ["after", "V"].contains(&name.as_str()))
                    .unwrap()
                    .1,
                kind,
            ),
        },
        (other, _) => panic!("{other:?}"),
    }
}

#[test]
fn every_type_comes_back_from_every_format_as_value_and_as_key() {
    let mut random = StdRng::seed_from_u64(5);
    let untouched = [("script.source", "function transform(change) return change end")];
    let by_trees = [("transforms", "t"), ("transforms.t.type", "ReplaceField$Value")];
    let as_text = [
        ("decimal.handling.mode", "string"),
        ("time.precision.mode", "sql"),
        ("binary.handling.mode", "hex"),
    ];
    for kind in KINDS {
        let (mut schema, values): (_, Vec<_>) =
            (schema(kind), (0..200).map(|_| random_value(&mut random, kind)).collect());
        schema.key = vec![0, 1];
        for more in [&[][..], &untouched, &by_trees] {
            let mut rig = Rig::new(&[&AVRO[..], more].concat());
            for (sent, value) in
                rig.send(&schema, creates(values.clone())).unwrap().iter().zip(&values)
            {
                assert_eq!(
                    [&sent.key, &sent.value]
                        .map(|bytes| read_avro(rig.decode(bytes.as_ref().unwrap()), kind)),
                    [value.clone(), value.clone()],
                    "{more:?}"
                );
            }
        }
        for (format, pointer) in
            [("debezium", "/after/V"), ("canal", "/data/0/V"), ("cloudcanal", "/data/0/V")]
        {
            let sent = Rig::new(&[&as_text[..], &[("message.format", format)]].concat())
                .send(&schema, creates(values.clone()))
                .unwrap();
            for (sent, value) in sent.iter().zip(&values) {
                let read = |json: &Json| {
                    if json.is_null() {
                        Value::Null
                    } else {
                        text::value(&json.as_str().map_or(json.to_string(), String::from), kind)
                            .unwrap()
                    }
                };
                assert_eq!(
                    [read(&sent.key()["V"]), read(sent.value().pointer(pointer).unwrap())],
                    [value.clone(), value.clone()],
                    "{format}"
                );
            }
        }
    }
}

#[test]
fn avro_schemas_have_connects_properties_and_valid_names() {
    let mut table = schema(Type::Decimal { precision: 10, scale: 2 });
    (table.id.table, table.columns[0].name, table.columns[0].kind) =
        ("1/T".into(), "/BIC/ID".into(), Type::Int16);
    let mut rig =
        Rig::new(&[&AVRO[..], &[("datatype.propagate.source.type", ".*[.]NONE")]].concat());
    rig.send(&table, Vec::new()).unwrap();
    let [(key_subject, key), (value_subject, envelope)] = &rig.registered()[..] else { panic!() };
    assert_eq!([key_subject, value_subject], ["p.S.1_T-key", "p.S.1_T-value"]);
    let id = json!({ "name": "_BIC_ID", "type": { "type": "int", "connect.type": "int16" } });
    assert_eq!(
        *key,
        json!({ "type": "record", "name": "Key", "namespace": "p.S._1_T", "fields": [id], "connect.name": "p.S._1_T.Key" })
    );
    let decimal = json!({
        "type": "bytes", "scale": 2, "precision": 10, "connect.version": 1, "connect.parameters": { "scale": "2", "connect.decimal.precision": "10" },
        "connect.name": "org.apache.kafka.connect.data.Decimal", "logicalType": "decimal",
    });
    assert_eq!(
        envelope["fields"][0]["type"][1]["fields"][1].to_string(),
        json!({ "name": "V", "type": ["null", decimal], "default": null }).to_string()
    );
    assert_eq!(
        envelope["fields"][1],
        json!({ "name": "after", "type": ["null", "Value"], "default": null })
    );
    let snapshot = &envelope["fields"][2]["type"]["fields"][4];
    assert_eq!((&snapshot["type"][1], &snapshot["default"]), (&json!("null"), &json!("false")));

    table.columns[1].name = "_BIC_ID".into();
    assert_eq!(
        rig.send(&table, Vec::new()).err().unwrap().cause,
        "The columns /BIC/ID and _BIC_ID would both be named _BIC_ID"
    );
    let mut unicode = Rig::new(
        &[
            &AVRO[..],
            &[
                ("field.name.adjustment.mode", "avro_unicode"),
                ("column.propagate.source.type", ".*/ID"),
            ],
        ]
        .concat(),
    );
    unicode.send(&table, Vec::new()).unwrap();
    let field = &unicode.registered()[0].1["fields"][0];
    assert_eq!(
        (&field["name"], &field["type"]["connect.parameters"]["__debezium.source.column.name"]),
        (&json!("_u002fBIC_u002fID"), &json!("/BIC/ID"))
    );
}

#[test]
fn a_debezium_update_has_debeziums_members_in_its_order() {
    let update = Change::Update { before: Some(row(Value::Null)), after: row(Value::Int(2)) };
    let expected = json!({
        "before": {"ID": 1, "V": null}, "after": {"ID": 1, "V": 2},
        "source": {
            "version": env!("CARGO_PKG_VERSION"), "connector": "hana", "name": "p", "ts_ms": 1_700_000_000_123_i64,
            "snapshot": "false", "db": "HXE", "sequence": null, "ts_us": 1_700_000_000_123_456_i64,
            "ts_ns": 1_700_000_000_123_456_700_i64, "schema": "S", "table": "/BIC/T", "txId": 5, "batch": 7,
            "seq": 9, "user_name": "U", "chain": 3, "row_version": 40, "archived": false,
        },
        "transaction": null, "op": "u", "ts_ms": NOW_NS / 1_000_000, "ts_us": NOW_NS / 1000, "ts_ns": NOW_NS,
    });
    assert_eq!(
        encode(&[], Type::Int32, update).unwrap(),
        [[Some(r#"{"ID":1}"#.into()), Some(expected.to_string()), None]]
    );
}

#[test]
fn a_key_changes_delete_and_tombstone_both_name_the_new_key() {
    let delete = Change::Delete { before: row(Value::Null), new_key: Some(vec![Value::Int(40)]) };
    let records =
        encode(&[("key.converter.schemas.enable", "true")], Type::Int32, delete.clone()).unwrap();
    let key = r#"{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"field":"ID"}],"optional":false,"name":"p.S._BIC_T.Key"},"payload":{"ID":1}}"#;
    let header = Some(r#"__debezium.newkey={"ID":40}"#.to_owned());
    assert_eq!((records.len(), &records[0][2]), (2, &header));
    assert_eq!(records[1], [Some(key.into()), None, header]);
    assert_eq!(encode(&[("tombstones.on.delete", "false")], Type::Int32, delete).unwrap().len(), 1);
}

#[test]
fn a_canal_update_lists_only_the_changed_columns_as_old() {
    let update = Change::Update { before: Some(row(Value::Null)), after: row(Value::Int(2)) };
    let expected: Json = json!({
        "data": [{"ID": "1", "V": "2"}], "database": "S", "es": 1_700_000_000_123_i64, "gtid": "", "id": 7,
        "isDdl": false, "mysqlType": {"ID": "int", "V": "bigint"}, "old": [{"V": null}], "pkNames": ["ID"],
        "sql": "", "sqlType": {"ID": 4, "V": -5}, "table": "/BIC/T", "ts": NOW_NS / 1_000_000, "type": "UPDATE",
    });
    let records = encode(&[("message.format", "canal")], Type::Int64, update).unwrap();
    assert_eq!(records, [[Some(r#"{"ID":"1"}"#.into()), Some(expected.to_string()), None]]);
}

#[test]
fn a_cloudcanal_update_has_the_whole_row_before_it() {
    let update = Change::Update { before: Some(row(Value::Null)), after: row(Value::Int(2)) };
    let expected = json!({
        "action": "UPDATE", "before": [{"id": "1", "v": null}], "bid": 7, "data": [{"id": "1", "v": "2"}], "db": "HXE",
        "dbValType": {"id": "T", "v": "T"}, "isDdl": false, "ddl": false, "entryType": "ROWDATA", "execTs": 1_700_000_000_123_i64,
        "jdbcType": {"id": 4, "v": -5}, "pks": ["id"], "schema": "S", "sendTs": NOW_NS / 1_000_000, "sql": "", "table": "/BIC/T",
    });
    let records =
        encode(&[("message.format", "cloudcanal"), ("column.case", "lower")], Type::Int64, update)
            .unwrap();
    assert_eq!(records, [[Some(r#"{"id":"1"}"#.into()), Some(expected.to_string()), None]]);
}

#[test]
fn several_rows_share_a_message_until_its_kind_or_a_limit_ends_it() {
    let mut rig = Rig::new(&[
        ("message.format", "canal"),
        ("message.max.rows", "3"),
        ("message.max.bytes", "2000"),
    ]);
    let mut changes =
        creates([1, 1, 1, 1, 500, 500, 3000].map(|length| Value::Text("x".repeat(length).into())));
    changes.extend([0, 1].map(|id| Change::Update {
        before: Some(vec![Value::Int(id), Value::Null]),
        after: row(Value::Null),
    }));
    let sent = rig.send(&schema(Type::Text), changes).unwrap();
    assert_eq!(
        sent.iter().map(|sent| sent.value()["data"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [3, 2, 1, 1, 2]
    );
    assert!(
        sent.iter().all(|sent| sent.key.is_none()) && sent[1].value.as_ref().unwrap().len() <= 2000
    );
    assert_eq!(sent[4].value()["old"], json!([{ "ID": "0", "V": null }, { "ID": "1", "V": null }]));
}

#[test]
fn an_unknown_before_image_is_not_made_up() {
    let update = Change::Update { before: None, after: row(Value::Int(5)) };
    let sent =
        Rig::new(&[("message.format", "cloudcanal")]).send(&schema(Type::Int32), vec![update]);
    assert_eq!(sent.unwrap()[0].value()["before"].to_string(), r#"[{"ID":"1"}]"#);
}

#[test]
fn ddl_and_truncations_go_where_the_settings_say() {
    for (settings, expected) in [
        (&[][..], "p:[]"),
        (&[("skipped.operations", "none"), ("topic.case", "lower")], r#"p:[] p.s._bic_t:"t""#),
        (&[("message.format", "canal"), ("ddl.topic", "")], r#"p.S._BIC_T:"TRUNCATE""#),
        (&[("message.format", "cloudcanal"), ("ddl.topic", "changes")], r#"changes:"TRUNCATE""#),
        (&[("include.schema.changes", "false")], ""),
    ] {
        let sent =
            Rig::new(settings).ddl(&Ddl::of_table(DdlKind::Truncate, &schema(Type::Text).into()));
        let sign = |value: Json| {
            ["op", "type", "action", "tableChanges"]
                .iter()
                .find_map(|name| value.get(name).cloned())
                .unwrap()
        };
        assert_eq!(
            sent.iter()
                .map(|sent| format!("{}:{}", sent.topic, sign(sent.value())))
                .collect::<Vec<_>>()
                .join(" "),
            expected
        );
    }
}

#[test]
fn tables_share_a_topic_only_by_choice() {
    for (settings, names, collides) in [
        (&[][..], ["A/B", "A_B"], true),
        (&[], ["A.B", "A_B"], true),
        (&[], ["A", "a"], false),
        (&[("topic.case", "upper")], ["A", "a"], true),
        (&[("topic.mapping", "S.A/B:other")], ["A/B", "A_B"], false),
        (&[("topic.mapping", "S.A:p.S.B")], ["A", "B"], true),
        (&[("topic.mapping", "S.A:x.y,S.B:x_y")], ["A", "B"], true),
        (&[("topic.mapping", "S.[AB]{1,2}:both")], ["A", "B"], false),
        (&[("topic.default", "rest")], ["A", "B"], false),
        (&[("topic.default", "p")], ["A", "B"], true),
    ] {
        let outcome = check_collisions(
            &Rig::new(settings).config.format,
            &names.map(|name| TableId::new("S", name)),
            &[],
        );
        assert_eq!(outcome.is_err(), collides, "{settings:?} {names:?}");
    }
}
