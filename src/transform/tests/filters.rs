//! Row filters and their limits.

use super::*;

#[test]
fn a_row_that_enters_a_filter_is_created_and_one_that_leaves_it_deleted() {
    let filter = [("row.filter.s./bic/t", "v like 'in%'")];
    assert_eq!(
        outcome(
            &filter,
            ">1,in >2,out 1,in>1,in2 1,in2>1,NULL 1,NULL>1,out 1,out>1,in 2,out> 1,in>"
        ),
        ">1,in 1,in>1,in2 1,in2> >1,in 1,in>"
    );
    let keys_only = Schema { unrecorded: vec![1], ..schema(Type::Text) };
    assert_eq!(
        outcome_on(&keys_only, &filter, "?>1,in ?>1,secret 2,NULL>"),
        "?>1,in 1,NULL> 2,NULL>"
    );
    assert_eq!(
        outcome_on(&keys_only, &[("row.filter.S./BIC/T", "ID = 1")], "?>1,a ?>2,b 2,NULL>"),
        "?>1,a"
    );
}

#[test]
fn what_a_rule_holds_back_shows_nowhere_else() {
    let mut with_lob = Schema { unrecorded: vec![1], ..schema(Type::Text) };
    with_lob.columns.push(Column { name: "W".into(), ..with_lob.columns[1].clone() });
    assert!(Filter::compile("V = 'a'", &with_lob).err().unwrap().contains("V is not recorded"));
    for rule in [
        ("row.filter.S./BIC/T", "ID = 1"),
        ("script.source", "function transform(c) c.after.ID += 1000 return c end"),
    ] {
        let (after, old_key) = (vec![Value::Int(1), Value::Null], Some(vec![Value::Int(2)]));
        let sent =
            Rig::new(&[rule]).send(&schema(Type::Text), vec![Change::Create { after, old_key }]);
        assert!(sent.unwrap()[0].headers.is_empty(), "{rule:?}");
    }
    let cuts = [("column.truncate.to.10.chars", ".*V"), ("column.truncate.to.2.chars", ".*V")];
    assert_eq!(outcome(&cuts, ">1,abc"), ">1,ab");
    let masked = [
        ("script.source", "function transform(c) error('no') end"),
        ("errors.tolerance", "all"),
        ("errors.deadletterqueue.topic.name", "dead"),
        ("transforms", "m"),
        ("transforms.m.type", "MaskField$Value"),
        ("transforms.m.fields", "V"),
    ];
    assert_eq!(outcome(&masked, ">1,secret"), ">@dead");
}

#[test]
fn a_mistaken_filter_is_explained() {
    let (deep, long) = (
        format!("{}ID = 1{}", "(".repeat(200), ")".repeat(200)),
        format!("ID = 1{}", "+1".repeat(1900)),
    );
    for (condition, expected) in [
        ("W = 1", "has no column W"),
        ("V = 1", "a Number stands where a Text is needed"),
        ("ID = 'x'", "'x' is not a Number"),
        ("ID", "a Number stands where a Boolean is needed"),
        ("ID IN (SELECT 1)", "is not supported"),
        ("ID = 1; DROP TABLE T", "not an SQL condition"),
        ("ID = 1E999999999", "is not supported"),
        ("ID < 1e9223372036854775808 + 1", "is not supported"),
        (&format!("ID{} = 1", " % 1".repeat(1900)), "is not supported"),
        (&deep, "not an SQL condition"),
        (&long, "nested over 60 deep"),
        (&long.repeat(2), "over 2000 words"),
    ] {
        let refusal = Filter::compile(condition, &schema(Type::Text)).err().unwrap();
        assert!(refusal.contains(expected), "{refusal}");
    }
    let many = (0..600).map(|id| format!("ID = {id}")).collect::<Vec<_>>().join(" OR ");
    assert!(
        Filter::compile(&many, &schema(Type::Text))
            .unwrap()
            .matches(&vec![Value::Int(599), Value::Null])
    );
}

/// Each column's name and type, and the values that rows and conditions draw from.
const COLUMNS: [(&str, &str, Type, &[&str]); 6] = [
    ("N", "INTEGER", Type::Int32, &["-2", "0", "1", "7"]),
    (
        "M",
        "DECIMAL(20,2)",
        Type::Decimal { precision: 20, scale: 2 },
        &["-0.5", "1", "1.25", "123456789012345678.01"],
    ),
    ("S", "NVARCHAR(9)", Type::Text, &["''", "'a'", "'A_b'", "' a%'", "'ä'", "'ab '"]),
    ("D", "DATE", Type::Date, &["'0001-01-01'", "'2024-02-29'", "'9999-12-31'"]),
    (
        "T",
        "TIMESTAMP",
        Type::Timestamp,
        &["'2024-02-29 00:00:00'", "'2024-02-29 00:00:00.0000001'"],
    ),
    ("F", "DOUBLE", Type::Float64, &["-1.5", "0", "1"]),
];

fn random_condition(random: &mut StdRng, depth: u32) -> String {
    let &(name, _, kind, values) = COLUMNS.choose(random).unwrap();
    let [a, b] = [(); 2].map(|()| *values.choose(random).unwrap());
    let (not, operator) = (
        ["", "NOT "].choose(random).unwrap(),
        ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap(),
    );
    let mut inner = || random_condition(&mut StdRng::seed_from_u64(random.random()), depth + 1);
    let subject = match kind {
        Type::Text => {
            ["S", "UPPER(S)", "TRIM(S)", "S || 'b'", "SUBSTRING(S, 2, 1)", "NULLIF(S, 'a')"]
                .to_vec()
        }
        Type::Int32 => [
            "N",
            "N + M",
            "-N * 2",
            "LENGTH(S)",
            "COALESCE(N, 1)",
            "CASE WHEN M > 1 THEN N ELSE 0 END",
        ]
        .to_vec(),
        _ => vec![name],
    };
    let (nested, mut random) = (
        if depth < 3 { [inner(), inner()] } else { Default::default() },
        StdRng::seed_from_u64(random.random()),
    );
    let subject = subject.choose(&mut random).unwrap();
    match random.random_range(if depth < 3 { 0..10 } else { 4..10 }) {
        0 | 1 => format!("{not}({} AND {})", nested[0], nested[1]),
        2 | 3 => format!("{} OR {not}({})", nested[0], nested[1]),
        4 => format!("{subject} IS {not}NULL"),
        5 => format!("{subject} {not}BETWEEN {a} AND {b}"),
        6 => format!("{subject} {not}IN ({a}, {})", [b, "NULL"].choose(&mut random).unwrap()),
        7 => format!(
            "S {not}LIKE {}",
            ["'a%'", "'%_b%'", "'_'", "'%!%' ESCAPE '!'", "'A!_%' ESCAPE '!'"]
                .choose(&mut random)
                .unwrap()
        ),
        _ => format!("{subject} {operator} {a}"),
    }
}

#[test]
fn filters_pick_the_rows_that_the_simulators_sql_picks() {
    let (mut random, simulator) =
        (StdRng::seed_from_u64(7), Simulator::start(Options::default()).unwrap());
    let (mut session, mut table) = (simulator.session(), schema(Type::Text));
    let model = table.columns.pop().unwrap();
    table.columns.extend(COLUMNS.map(|(name, _, kind, _)| Column {
        name: name.into(),
        kind,
        ..model.clone()
    }));
    session
        .execute(&format!(
            "CREATE COLUMN TABLE R (ID INTEGER, {})",
            COLUMNS.map(|(name, sql, ..)| format!("{name} {sql}")).join(", ")
        ))
        .unwrap();
    let insert = |id| {
        let literals = COLUMNS.map(|(.., values)| {
            if random.random_ratio(1, 5) { "NULL" } else { values.choose(&mut random).unwrap() }
        });
        session.execute(&format!("INSERT INTO R VALUES ({id}, {})", literals.join(", "))).unwrap();
        let values = literals.iter().zip(COLUMNS).map(|(literal, (_, _, kind, _))| {
            if *literal == "NULL" {
                Value::Null
            } else {
                text::value(literal.trim_matches('\''), kind).unwrap()
            }
        });
        [Value::Int(id)].into_iter().chain(values).collect::<Vec<_>>()
    };
    let rows: Vec<_> = (0..60).map(insert).collect();
    for _ in 0..500 {
        let condition = random_condition(&mut random, 0);
        let (filter, expected) = (
            Filter::compile(&condition, &table).unwrap(),
            session.query(&format!("SELECT ID FROM R WHERE {condition} ORDER BY ID")).unwrap(),
        );
        let picked: Vec<_> = rows
            .iter()
            .filter(|row| filter.matches(row))
            .map(|row| vec![Some(row[0].to_string())])
            .collect();
        assert_eq!(picked, expected, "{condition}");
    }
}

#[test]
fn no_keyword_nests_a_filter_beyond_its_limits() {
    let assert_refused = |condition: String| {
        let label = condition.clone();
        let compile = move || Filter::compile(&condition, &schema(Type::Text)).is_err();
        assert!(promptly(&label, compile), "{label:.100}");
    };
    for keyword in sqlparser::keywords::ALL_KEYWORDS {
        for shape in ["K ", "K(", "ID K ("] {
            assert_refused(shape.replace('K', keyword).repeat(30));
        }
    }
    for (opening, level) in [
        ("", "CASE "),
        ("", "NOT "),
        ("", "INTERVAL "),
        ("", "ARRAY["),
        ("", "ARRAY<"),
        ("", "ID IN ("),
        ("ID IN ", "("),
        ("EXISTS ", "("),
        ("ID", "[1]"),
        ("ID", " IS NULL"),
        ("CAST(ID AS ", "ARRAY<"),
        ("CAST(ID AS ", "TABLE(A "),
        ("ID IN (SELECT 1 FROM ", "("),
    ] {
        [40, 600, 990].into_iter().for_each(|depth| {
            assert_refused(format!("{opening}{} +", level.repeat(depth)));
        });
    }
}

/// `shape` with itself for each `@`, and `leaf` at the bottom.
fn nested(shape: &str, leaf: &str, depth: usize) -> String {
    (0..depth).fold(leaf.into(), |inner, _| shape.replace('@', &inner))
}

#[test]
fn a_filter_takes_little_time_and_memory_however_it_multiplies() {
    let cases = nested("CASE @ WHEN 3 THEN 3 WHEN 2 THEN 2 WHEN 1 THEN 1 END", "ID", 30);
    for (condition, expected) in [
        (format!("{cases} = 1"), Ok(true)),
        (format!("{} + ID IS NULL", nested("(@ * @)", &"9".repeat(3000), 8)), Ok(true)),
        (format!("{} + ID IS NULL", nested("(@ * @)", "1e6000", 9)), Ok(true)),
        (format!("{} IS NULL", nested("(@ || @)", "V", 8)), Ok(true)),
        (format!("TRIM('{}a' FROM V) = ''", "b".repeat(100_000)), Ok(true)),
        (
            format!("V LIKE '%{}b'", "a".repeat(50_000)),
            Err("a pattern for LIKE has over 1000 characters".into()),
        ),
    ] {
        let (label, row) =
            (condition.clone(), vec![Value::Int(1), Value::Text("a".repeat(100_000).into())]);
        let outcome = promptly(&label, move || {
            Filter::compile(&condition, &schema(Type::Text)).map(|filter| filter.matches(&row))
        });
        assert_eq!(outcome, expected, "{label:.100}");
    }
}
