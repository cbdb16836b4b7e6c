//! Connect's transforms.

use super::*;

#[test]
fn transforms_that_cannot_do_what_they_say_are_refused() {
    for (settings, expected) in [
        ("type=org.apache.kafka.connect.transforms.Cast$Value", "transforms.t.type: Spile has "),
        (
            "type=MaskField$Value feilds=V",
            "transforms.t.feilds: There is no such setting. Did you mean fields?",
        ),
        ("type=Filter", "would drop every record"),
        ("type=MaskField$Value fields=V", "V lies within the envelope"),
        ("type=ReplaceField$Value exclude=v", "V lies within the envelope"),
        ("type=MaskField$Key fields=id", "id is spelled ID"),
        ("type=ExtractField$Key field=V", "The transform t: the record has no field V"),
    ] {
        let named: Vec<_> = settings
            .split(' ')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (format!("transforms.t.{name}"), value))
            .collect();
        let settings: Vec<_> = named
            .iter()
            .map(|(name, value)| (name.as_str(), *value))
            .chain([("transforms", "t")])
            .collect();
        let refusal = configure(&settings).err().unwrap_or_else(|| outcome(&settings, ">1,a"));
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn unwrapping_gives_the_same_from_text_and_from_a_tree() {
    let mut table = schema(Type::Text);
    table.columns[1].name = "V\"".into();
    for chain in ["u", "tree,u"] {
        let settings = [
            ("transforms", chain),
            ("transforms.tree.type", "ReplaceField$Value"),
            ("transforms.u.type", "ExtractNewRecordState"),
            ("transforms.u.delete.tombstone.handling.mode", "rewrite"),
            ("transforms.u.add.fields", "op,txId,id,before.V\":old"),
            ("transforms.u.add.headers", "table,seq,id"),
            ("transforms.u.route.by.field", "V\""),
        ];
        let sent = Rig::new(&settings).send(&table, changes("1,\"}>1,b 1,NULL>")).unwrap();
        let shown = sent.iter().map(|sent| {
            format!(
                "{} {} {}",
                sent.topic,
                str::from_utf8(sent.value.as_ref().unwrap()).unwrap(),
                sent.headers.join(",")
            )
        });
        assert_eq!(
            shown.collect::<Vec<_>>(),
            [
                r#"b {"ID":1,"V\"":"b","__deleted":"false","__op":"u","__txId":5,"__id":null,"__old":"\"}"} __table=/BIC/T,__seq=9"#,
                r#"p.S._BIC_T {"ID":1,"V\"":null,"__deleted":"true","__op":"d","__txId":5,"__id":null,"__old":null} __table=/BIC/T,__seq=9"#,
            ]
        );
    }
}
