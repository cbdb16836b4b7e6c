//! ABAP's types.

use super::*;

/// What `typed` makes of the stored value of V, beside the currency W. Or the error.
fn typed(abap_type: &str, kind: Type, stored: &str, settings: &[(&str, &str)]) -> String {
    let (stored, currency) = stored.split_once('/').unwrap_or((stored, ""));
    let mut table = schema(kind);
    table.columns[1].nullable = false;
    table.columns.push(Column { name: "W".into(), ..schema(Type::Text).columns.remove(1) });
    let field = FieldNotes {
        abap_type: abap_type.into(),
        currency: Some("W".into()),
        ..FieldNotes::default()
    };
    table.notes = Some(Arc::new(Notes {
        fields: [(if abap_type.is_empty() { "GONE" } else { "V" }.into(), field)].into(),
        currency_places: Some([("JPY".into(), 0), ("KWD".into(), 3), ("USDN".into(), 5)].into()),
        ..Notes::default()
    }));
    let currency = if currency == "NULL" { Value::Null } else { Value::Text(currency.into()) };
    let image = vec![Value::Int(1), text::value(stored, kind).unwrap(), currency];
    let usual = [
        ("abap.values", "typed"),
        ("time.precision.mode", "sql"),
        ("decimal.handling.mode", "string"),
    ];
    let update = Change::Update { before: Some(image.clone()), after: image };
    match Rig::new(&[&usual, settings].concat()).send(&table, vec![update]) {
        Ok(sent) => {
            let value = sent[0].value();
            assert_eq!(value["before"], value["after"]);
            value["after"]["V"].as_str().unwrap_or("NULL").into()
        }
        Err(error) => error.cause.rsplit(": ").next().unwrap().into(),
    }
}

#[test]
fn abap_dates_and_times_are_typed_or_called_junk() {
    let decimal = |precision, scale| Type::Decimal { precision, scale };
    for (abap_type, kind, cases) in [
        (
            "DATS",
            Type::Text,
            "20240229=2024-02-29|99991231=9999-12-31|00010101=0001-01-01|00000000=NULL|=NULL|  =NULL|20230229|00000101|2024011|+2024011|2024-1-1",
        ),
        (
            "TIMS",
            Type::Text,
            "000000=00:00:00|235959=23:59:59|240000=24:00:00|=NULL|240001|126000|1200",
        ),
        (
            "TIMESTAMP",
            decimal(15, 0),
            "20240229235959=2024-02-29 23:59:59|0=NULL|20240229240000|120240229235959|-20240229235959",
        ),
        (
            "TIMESTAMPL",
            decimal(21, 7),
            "20240229010203.0000456=2024-02-29 01:02:03.0000456|0=NULL|0.5",
        ),
        ("NUMC", Type::Text, "00000000=00000000"),
    ] {
        for case in cases.split('|') {
            let stored = case.split('=').next().unwrap();
            let outcome = typed(abap_type, kind, stored, &[]);
            let Some((_, expected)) = case.split_once('=') else {
                assert!(outcome.starts_with("The column V holds "), "{case}: {outcome}");
                assert_eq!(
                    typed(abap_type, kind, stored, &[("abap.junk.handling.mode", "null")]),
                    "NULL"
                );
                continue;
            };
            assert_eq!(outcome, expected, "{case}");
        }
    }
    let letters = [
        ("errors.tolerance", "all"),
        ("errors.deadletterqueue.topic.name", "dead"),
        ("script.source", "function transform(c) return false end"),
    ];
    assert_eq!(typed("DATS", Type::Text, "junk", &letters), "junk");
    for (setting, expected) in [
        (("message.key.columns", ".*:V"), "00000000"),
        (("abap.stored.columns", ".*[.]V"), "00000000"),
        (("column.mask.with.2.chars", ".*[.]V"), "**"),
    ] {
        assert_eq!(typed("DATS", Type::Text, "00000000", &[setting]), expected);
    }
}

#[test]
fn an_amount_is_corrected_or_refused_and_never_guessed() {
    let amount = Type::Decimal { precision: 31, scale: 2 };
    let (largest, in_yen) =
        (format!("{}.99/JPY", "9".repeat(29)), format!("{}.00000", "9".repeat(31)));
    for (stored, settings, expected) in [
        ("123.45/JPY", &[][..], "12345.00000"),
        ("-123.45/KWD", &[], "-12.34500"),
        ("123.45/USDN", &[], "0.12345"),
        ("123.45/EUR", &[], "123.45000"),
        (&largest, &[], &in_yen),
        ("0/NULL", &[], "0.00000"),
        ("1/NULL", &[("abap.junk.handling.mode", "null")], "The amount V has no currency"),
        ("1/JPY", &[("column.mask.with.3.chars", ".*W")], "V has its currency in W"),
        ("1/JPY", &[("abap.currency.columns", ".*V:OTHER")], "V has its currency in OTHER"),
        ("1/JPY", &[("abap.currency.columns", ".*V:w")], "100.00000"),
        ("1/JPY", &[("message.key.columns", ".*:V")], "V is part of the key"),
        ("1/JPY", &[("abap.stored.columns", ".*V")], "1.00"),
        ("1/JPY", &[("abap.values", "stored")], "1.00"),
    ] {
        assert_eq!(typed("CURR", amount, stored, settings), expected, "{stored} {settings:?}");
    }
    assert_eq!(typed("CURR", Type::Decimal { precision: 9, scale: 3 }, "1/JPY", &[]), "V is a T");
    assert_eq!(typed("", amount, "1/JPY", &[]), "V is not in the dictionary");
    assert!(configure(&[("abap.clients", "1")]).err().unwrap().contains("three digits"));
}
