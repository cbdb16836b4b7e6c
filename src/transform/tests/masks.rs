//! Masks, keys and hidden columns.

use super::*;

#[test]
fn masks_cover_both_images_and_refuse_what_they_cannot_cover() {
    for (setting, column, expected) in [
        ("column.mask.with.3.chars", "V", "1,***>1,***"),
        ("column.truncate.to.2.chars", "V", "1,äb>1,NULL"),
        (
            "column.mask.hash.v2.SHA-1.with.salt.s",
            "V",
            "1,00e655e3851f74a8ad915c7e36e78eef2f07d921>1,NULL",
        ),
        (
            "column.mask.hash.SHA-1.with.salt.s",
            "V",
            "1,328ef815b6a82919f7302a25e7ef6af14dd3f708>1,NULL",
        ),
        ("column.mask.with.3.chars", "ID", "The column ID is part of the key, so rows would merge"),
        (
            "column.mask.hash.SHA-256.with.salt.s",
            "ID",
            "The column ID is not text, so it cannot be masked",
        ),
    ] {
        assert_eq!(outcome(&[(setting, &format!("S./BIC/T.{column}"))], "1,äbc>1,NULL"), expected);
    }
    assert!(
        configure(&[("column.mask.hash.MD5.with.salt.s", ".*")]).err().unwrap().contains("SHA-256")
    );
    let idle = configure(&[
        ("column.mask.with.1.chars", "T.V"),
        ("row.filter.S.T", "1 = 1"),
        ("message.key.columns", "T:V"),
    ])
    .unwrap();
    assert_eq!(idle.rules.idle(&[schema(Type::Text).into()]).len(), 3);
}

#[test]
fn a_change_of_another_key_is_a_delete_and_a_create_and_no_header_shows_a_hashed_one() {
    let other_key = [("message.key.columns", "S.*:v")];
    assert_eq!(outcome(&other_key, "1,a>1,b 1,b>1,b"), "1,a> >1,b 1,b>1,b");
    assert_eq!(outcome(&[other_key[0], ("skipped.operations", "u,d")], "1,a>1,b 1,b>1,b"), ">1,b");
    let soft = [other_key[0], ("soft.delete.enabled", "true")];
    assert_eq!(outcome(&soft, "1,a>1,b"), "1,a,0>1,a,1 >1,b,0");
    let keyed_by_text = Schema { key: vec![1], ..schema(Type::Text) };
    let create = Change::Create {
        after: vec![Value::Int(1), Value::Text("new".into())],
        old_key: Some(vec![Value::Text("äbc".into())]),
    };
    let sent = Rig::new(&[("column.mask.hash.v2.SHA-1.with.salt.s", ".*V")])
        .send(&keyed_by_text, vec![create])
        .unwrap();
    assert_eq!(
        sent[0].headers,
        [r#"__debezium.oldkey={"V":"00e655e3851f74a8ad915c7e36e78eef2f07d921"}"#]
    );
}

#[test]
fn a_hidden_column_may_go_but_not_while_a_bare_one_comes() {
    let rules = |pattern| {
        configure(&[
            ("column.mask.hash.SHA-1.with.salt.PEPPER", pattern),
            ("column.exclude.list", ".*[.]X.?"),
        ])
        .unwrap()
        .rules
    };
    let table = |names: &str| {
        let (excluded, sent): (Vec<_>, _) =
            names.split(' ').map(String::from).partition(|name| name.starts_with('X'));
        let columns =
            sent.into_iter().map(|name| Column { name, ..schema(Type::Text).columns.remove(1) });
        Schema { columns: columns.collect(), excluded, ..schema(Type::Text) }
    };
    let earlier = rules(".*[.]M.?").follow(None, &table("A B M X")).unwrap();
    for (pattern, names, expected) in [
        (".*[.]M.?", "A B", ""),
        (".*[.]M.?", "A C D M X", ""),
        (".*[.]M.?", "B A M2 X2", ""),
        (".*[.]M.?", "A B N X", "(M|N) in column.mask.hash.SHA-1. "),
        (".*[.]M.?", "A B M Y", "(X|Y) in column.exclude.list"),
        (".*[.]M.?", "A N X", "(M|NEW_NAME)"),
        (".*[.](M|N)", "A B N X", ""),
        (".*[.]Q", "A B N X", ""),
    ] {
        let refusal = rules(pattern)
            .follow(earlier.as_ref(), &table(names))
            .err()
            .map(|error| error.remedy)
            .unwrap_or_default();
        assert!(
            refusal.contains(expected) && refusal.is_empty() == expected.is_empty(),
            "{names}: {refusal}"
        );
    }
}
