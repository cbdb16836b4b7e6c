//! Scripts and their limits.

use super::*;

#[test]
fn a_script_changes_drops_adds_and_reroutes_within_its_limits() {
    const FAILED: &str = "The change of ID=1: The script failed: ";
    for (body, expected) in [
        (
            "c.after.V = c.after.V:upper() .. c.op .. c.user; c.after.X = 0.1 + 0.2 return c",
            "1,a,NULL>1,BuU,0.30000000000000004",
        ),
        ("return false", ""),
        (
            "return { c, { after = c.before, topic = 'history' } }",
            "1,a,NULL>1,b,NULL >1,a,NULL@history",
        ),
        ("c.after.ID = 2 return c", "1,a,NULL> >2,b,NULL"),
        ("c.after = nil return c", "1,a,NULL>"),
        (
            "c.after.V = tostring(io or os or require or debug or loadstring) return c",
            "1,a,NULL>1,nil,NULL",
        ),
        ("local none return { c, none, c }", "the list that transform returned has a nil in it"),
        ("c.after.V = 'x'", "transform must return a change, a list of changes, or false"),
        ("\n\nreturn c.nothing.V", "line 3: attempt to index nil with 'V'"),
        ("c.after.Y = 1 return c", "Y is not a column. Declare a new one in script.added.columns"),
        (
            "c.after[setmetatable({}, { __tostring = function() return 'run' end })] = 1 return c",
            "table is not a column. Declare a new one in script.added.columns",
        ),
        ("c.after.V = nil return c", "1,a,NULL>1,NULL,NULL"),
        ("c.after.ID = 2^31 return c", "the integer does not fit ID, a T"),
        ("c.after.ID = nil return c", "ID cannot be nil"),
        ("c.topic = 'a b' return c", "\"a b\" is not a name that a topic can have"),
        (
            "while true do pcall(function() while true do end end) end",
            "line 1: it has taken longer than script.timeout.ms",
        ),
        (
            "return string.rep('a', 5000):find('.-.-.-.-.-b')",
            "line 1: it has taken longer than script.timeout.ms",
        ),
        ("return string.rep('a', 2^29)", "it needs more than script.memory.bytes"),
    ] {
        let source = format!("function transform(c) {body} end");
        let limit = if expected.contains("timeout") { "50" } else { "60000" };
        let settings = [
            ("script.source", source.as_str()),
            ("script.added.columns", "X:double"),
            ("script.timeout.ms", limit),
        ];
        assert_eq!(outcome(&settings, "1,a>1,b").trim_start_matches(FAILED), expected, "{body}");
    }
    assert!(
        configure(&[("script.source", "function transform(c)\n  retur c\nend")])
            .err()
            .unwrap()
            .contains("cannot be loaded: line 2: ")
    );
}

#[test]
fn a_failed_change_becomes_a_dead_letter_and_the_rest_go_on() {
    let source = "function transform(c) assert(c.after.ID ~= 2, 'no twos') return c end";
    let settings = [
        ("script.source", source),
        ("errors.tolerance", "all"),
        ("errors.deadletterqueue.topic.name", "dead"),
        ("column.mask.with.1.chars", ".*V"),
    ];
    assert_eq!(outcome(&settings, ">1,a >2,b >3,c"), ">1,* >2,*@dead >3,*");
    assert!(configure(&settings[..2]).err().unwrap().contains("would lose changes"));
}

#[test]
fn a_script_leaves_alone_what_it_does_not_change() {
    let random = &mut StdRng::seed_from_u64(7);
    let kinds = [
        Type::Boolean,
        Type::Int64,
        Type::Decimal { precision: 38, scale: 4 },
        Type::FloatingDecimal,
        Type::Float32,
        Type::Float64,
        Type::Text,
        Type::Bytes,
        Type::Date,
        Type::Time,
        Type::Timestamp,
    ];
    // The second moves each value to another table, and the third reads it back as the other image's.
    for body in [
        "return c",
        "c.after = table.clone(c.after) return c",
        "c.before, c.after = c.after, c.before return c",
    ] {
        let config =
            configure(&[("script.source", &format!("function transform(c) {body} end"))]).unwrap();
        let mut script = config.rules.start_script().unwrap();
        for kind in kinds {
            let mut values: Vec<_> = (0..60).map(|_| random_value(random, kind)).collect();
            if kind == Type::Text {
                values.extend([
                    Value::Text("\0ä".repeat(30_000).into()),
                    Value::Utf16(vec![0xd800]),
                    Value::Unavailable,
                ]);
            }
            let updates = |before: usize| {
                let update = |pair: &[Value]| Change::Update {
                    before: Some(row(pair[before].clone())),
                    after: row(pair[1 - before].clone()),
                };
                values
                    .windows(2)
                    .map(|pair| Event { change: update(pair), origin: Origin::default() })
                    .collect::<Vec<_>>()
            };
            let (pipeline, mut events) =
                (config.pipeline(&schema(kind), None).unwrap(), updates(0));
            config.rules.apply(&pipeline, script.as_mut(), false, &mut events).unwrap();
            assert!(events == updates(body.starts_with("c.before").into()), "{body} {kind:?}");
        }
    }
}

#[test]
fn a_script_takes_a_table_of_the_stated_width() {
    let mut wide = schema(Type::Text);
    wide.columns.extend((2..7900).map(|index| Column {
        name: format!("C{index}"),
        ..schema(Type::Int32).columns.remove(1)
    }));
    let after = row(Value::Null).into_iter().chain((2..7900).map(Value::Int)).collect();
    let script =
        [("script.source", "function transform(c) c.after.V = c.after.C7899 return c end")];
    let sent = Rig::new(&script).send(&wide, vec![Change::Read { after }]).unwrap();
    assert_eq!(sent[0].value()["after"]["V"], "7899");
}

fn script_outcome(body: &str, more: &'static [(&str, &str)], given: &str) -> String {
    let (source, given) = (format!("function transform(c) {body} end"), given.to_owned());
    promptly(body, move || {
        let settings = [&[("script.source", source.as_str())], more].concat();
        configure(&settings).err().unwrap_or_else(|| outcome(&settings, &given))
    })
}

#[test]
fn no_library_function_outlasts_a_scripts_time() {
    const LATE: &str = "line 1: it has taken longer than script.timeout.ms";
    const SEARCH: &str = "line 1: the lengths of the text and the pattern multiply to over";
    for (body, expected) in [
        ("s:find(s:sub(2e6) .. 'b', 1, true)", SEARCH),
        ("string.find(s, s:sub(2e6) .. 'b')", SEARCH),
        ("s:split(s:sub(2e6) .. 'ba')", SEARCH),
        ("s:match(class)", SEARCH),
        ("s:gmatch(class)()", SEARCH),
        ("s:gsub(class, '')", SEARCH),
        ("s:find('%ba)')", LATE),
        ("s:gsub('(b?)', ('%1'):rep(1e6))", LATE),
        ("local t = table.create(2e5, s) for i = 1, #t, 2 do t[i] = other end table.sort(t)", LATE),
        ("table.sort(table.create(1e5, s), utf8.len)", ""),
        ("table.foreachi(table.create(1e5, 1), function() s:upper() end)", LATE),
        (
            "local t = table.create(3e5, 1) setmetatable(t, { __eq = table.clear }) table.find(table.create(3e5, t), setmetatable({}, getmetatable(t)))",
            LATE,
        ),
        ("while true do xpcall(error, function() while true do end end) end", LATE),
        ("s:find('[')", "line 1: malformed pattern"),
    ] {
        let body = format!(
            "local s = ('a'):rep(4e6) local other, class = s .. 'b', '[' .. ('b'):rep(1e6) .. 'a]*c' {body}"
        );
        let outcome = script_outcome(&body, &[("script.timeout.ms", "500")], "1,a>1,b");
        assert!(outcome.contains(&format!("The script failed: {expected}")), "{body}: {outcome}");
    }
    let usual = "local t = ('b,c,a'):split() table.sort(t) table.sort(t, function(a, b) return a > b end)
        c.after.V = table.concat(t):gsub('b', 'x') .. table.find(t, 'a') .. table.find({ t, c }, c) .. ('a.b'):find('.', 1, true)
        return c";
    assert_eq!(script_outcome(usual, &[], "1,a>1,b"), "1,a>1,cxa322");
}

#[test]
fn a_script_exhausts_neither_the_stack_nor_the_workers_memory() {
    for (body, expected) in [
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() ('a'):gsub('.', f) end f()", "stack overflow"),
        ("local function f() print(setmetatable({}, { __tostring = f })) end f()", "line 1: "),
        (&format!("return {}", "(".repeat(100_000)), "recursion depth"),
        (&format!("return {}", "{".repeat(100_000)), "recursion depth"),
        (&format!("return c{}", "+c".repeat(100_000)), "recursion depth"),
        (&"if c then ".repeat(50_000), "recursion depth"),
        (&"return function() ".repeat(50_000), "recursion depth"),
        (&format!("local x: {}", "{".repeat(100_000)), "recursion depth"),
        ("error('script:' .. ('9'):rep(1e7), 0)", "script:999"),
        ("c.after.V = ('a'):rep(1e6) return table.create(1000, c)", "by over 256 MiB"),
    ] {
        let outcome = script_outcome(body, &[("script.timeout.ms", "60000")], "1,a>1,b");
        assert!(outcome.contains(expected) && outcome.len() < 1000, "{body:.80}: {outcome:.300}");
    }
    let page = [">1,a"; 300].join(" ");
    let grown = script_outcome("c.after.V = ('a'):rep(1e6) return c", &[], &page);
    assert!(grown.contains("by over 256 MiB"), "{grown:.300}");
}

#[test]
fn a_change_that_runs_out_of_memory_leaves_none_of_it_to_the_next() {
    let body = "local held = { ('a'):rep(2e6) }
        while c.after.ID == 1 do held[#held + 1] = ('a'):rep(1e5 + #held) end
        return c";
    let settings = &[
        ("script.memory.bytes", "8000000"),
        ("script.timeout.ms", "60000"),
        ("errors.tolerance", "all"),
        ("errors.deadletterqueue.topic.name", "dead"),
    ];
    assert_eq!(script_outcome(body, settings, ">1,a >2,b >3,c"), ">1,a@dead >2,b >3,c");
}

#[test]
fn a_script_that_is_always_late_stops_its_table_despite_dead_letters() {
    let tolerant = &[
        ("script.timeout.ms", "100"),
        ("errors.tolerance", "all"),
        ("errors.deadletterqueue.topic.name", "dead"),
    ];
    let endless =
        |count| script_outcome("while true do end", tolerant, &vec![">1,a"; count].join(" "));
    assert_eq!(endless(1), ">1,a@dead");
    assert!(endless(1000).contains("longer than script.timeout.ms"));
}
