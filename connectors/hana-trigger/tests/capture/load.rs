use spile_api::{ErrorKind, Job, Slice, Start};

use crate::rig::{KEYED, Rig, numbers};

const ALL_ROWS: &str = "SELECT * FROM APP.T ORDER BY 1, 2, 3";

#[tokio::test]
async fn a_load_shows_the_table_as_it_was_when_recording_began() {
    let mut rig = Rig::new("MANDT NVARCHAR(3), ID INTEGER, V INTEGER, PRIMARY KEY (MANDT, ID)");
    rig.sql(&format!("INSERT INTO APP.T SELECT '100', N, N FROM {}", numbers(20_000)));
    let before = rig.rows(ALL_ROWS);
    let capture = rig.open().await;
    rig.sql(
        "UPDATE APP.T SET V = -1 WHERE MOD(ID, 7) = 0; DELETE FROM APP.T WHERE ID BETWEEN 8000 AND 8400; \
         UPDATE APP.T SET ID = ID + 1 WHERE ID > 16000; INSERT INTO APP.T VALUES ('100', 8200, 0)",
    );
    // Some of the later changes are sealed and some are not.
    rig.reopen(&capture).await.unwrap().drain().await;
    rig.sql(
        "UPDATE APP.T SET ID = 19999 - ID WHERE ID IN (5, 19994); UPDATE APP.T SET MANDT = '000' WHERE ID < 3; \
         UPDATE APP.T SET V = V + 1 WHERE MOD(ID, 14) = 0; DELETE FROM APP.T WHERE ID = 8200",
    );
    assert!(rig.load(&capture).await == before);
}

#[tokio::test]
async fn a_large_table_is_read_in_sampled_ranges() {
    let mut rig = Rig::new(&format!(
        "ID INTEGER PRIMARY KEY{}",
        (0..400).map(|n| format!(", C{n} NVARCHAR(40)")).collect::<String>()
    ));
    rig.sql(&format!("INSERT INTO APP.T (ID) SELECT N FROM {}", numbers(4000)));
    let capture = rig.open().await;
    let (sender, statements) = std::sync::mpsc::channel();
    rig.simulator.intercept(move |sql| sender.send(sql.contains(" <= ?")).ok().and(None));

    let rows = rig.load(&capture).await;
    assert!(
        rows.iter().map(|row| row.split_once(',').unwrap().0.parse::<i32>().unwrap()).eq(0..4000)
    );
    assert!(statements.try_iter().any(|bounded| bounded));
}

#[tokio::test]
async fn a_full_page_is_one_statement_and_is_refused_once_the_recording_has_ended() {
    for (columns, ending) in [KEYED, "ID INTEGER, V NVARCHAR(10)"].into_iter().flat_map(|columns| {
        ["PHASE = 'CLOSING'", "TRUNCATIONS = 1"].map(|ending| (columns, ending))
    }) {
        let mut rig = Rig::new(columns);
        rig.sql(&format!("INSERT INTO APP.T SELECT N, 'a' FROM {}", numbers(100)));
        let job = Job { max_rows: 10, ..rig.open().await.job(Slice::All) };
        rig.sql("DELETE FROM APP.T WHERE MOD(ID, 2) = 0");
        let mut loader = rig.connector().loader().await.unwrap();
        let mut cursor = loader.split(&job, "").await.unwrap().remove(0).cursor;
        let (sender, statements) = std::sync::mpsc::channel();
        rig.simulator
            .intercept(move |sql| sender.send(sql.contains("\"APP\".\"T\"")).ok().and(None));
        cursor = loader.read(&job, &cursor).await.unwrap().next.unwrap();
        assert!(statements.try_iter().all(|is_page| is_page));

        rig.sql(&format!("UPDATE SPILE_CONTROL SET {ending}"));
        let refusal = loader.read(&job, &cursor).await.err().map(|error| error.kind);
        assert_eq!(refusal, Some(ErrorKind::Outdated), "{columns}: {ending}");
    }
}

#[tokio::test]
async fn a_table_without_a_key_keeps_its_duplicates_and_nulls() {
    let mut rig = Rig::new("A INTEGER, B NVARCHAR(5), C INTEGER");
    rig.sql(&format!("INSERT INTO APP.T SELECT NULL, NULL, N FROM {}", numbers(9000)));
    rig.sql(&format!("INSERT INTO APP.T SELECT 1, 'same', NULL FROM {}", numbers(17_000)));
    rig.sql("INSERT INTO APP.T VALUES (2, 'x', 0); INSERT INTO APP.T VALUES (2, 'x', 0)");
    let before = rig.rows(ALL_ROWS);
    let mut capture = rig.open().await;
    rig.sql("UPDATE APP.T SET B = 'y' WHERE A = 2; INSERT INTO APP.T VALUES (1, 'same', NULL)");
    assert!(rig.load(&capture).await == before);
    assert_eq!(capture.drain().await, ["u 2,x,0 2,y,0", "u 2,x,0 2,y,0", "c 1,same,NULL"]);
}

#[tokio::test]
async fn a_wide_table_without_a_key_continues_from_its_last_columns() {
    let padding: String = (0..300).map(|n| format!("C{n} NVARCHAR(40), ")).collect();
    let mut rig = Rig::new(&format!("{padding}A INTEGER, B INTEGER"));
    let values = "CASE WHEN MOD(N, 3) > 0 THEN MOD(N, 3) END, NULLIF(MOD(N, 97), 5)";
    rig.sql(&format!("INSERT INTO APP.T (C20, A, B) SELECT 'x', {values} FROM {}", numbers(400)));
    let expected = rig.rows("SELECT * FROM APP.T ORDER BY A, B");
    assert!(rig.load(&rig.open().await).await == expected);
}

#[tokio::test]
async fn every_type_of_key_can_continue_a_load() {
    // Wide rows make short pages, so that each load has to resume from a key.
    let padding: String = (0..700).map(|n| format!(", C{n} NVARCHAR(40)")).collect();
    for (kind, expression) in [
        ("NVARCHAR(9)", "'ä😀 ' || N"),
        ("NVARCHAR(9)", "LPAD(N, 3, '0') || CASE WHEN MOD(N, 5) = 0 THEN '' ELSE NCHAR(55357) END"),
        ("VARBINARY(9)", "TO_BINARY(TO_NVARCHAR(N))"),
        ("DECIMAL(38,2)", "100000000000000000000000000000000000.25 + N"),
        ("DECIMAL", "N / 8"),
        ("REAL", "N / 7"),
        ("DOUBLE", "N / 7"),
        ("DATE", "ADD_DAYS('1582-08-01', N)"),
        ("SECONDDATE", "ADD_SECONDS('2024-01-01 00:00:00', N)"),
        ("TIMESTAMP", "ADD_SECONDS('9999-12-31 00:00:00.1234567', N)"),
    ] {
        let mut rig = Rig::new(&format!("K {kind} PRIMARY KEY, N INTEGER{padding}"));
        rig.sql(&format!("INSERT INTO APP.T (K, N) SELECT {expression}, N FROM {}", numbers(100)));
        let loaded = rig.load(&rig.open().await).await;
        let order: Vec<_> = loaded.iter().map(|row| row.split(',').nth(1).unwrap()).collect();
        assert_eq!(order, rig.rows("SELECT N FROM APP.T ORDER BY K"), "{kind}");
    }
}

#[tokio::test]
async fn every_type_is_exact_in_the_load_and_in_the_stream() {
    let nines = "9".repeat(38);
    let (longest, quoted_longest) = ("ü".repeat(5000), format!("'{}'", "ü".repeat(5000)));
    let cases = [
        ("TINYINT", "255", "255"),
        ("SMALLINT", "-32768", "-32768"),
        ("BIGINT", "9223372036854775807", "9223372036854775807"),
        ("DECIMAL(38,0)", &nines, &nines),
        ("DECIMAL(15,2)", "-0.5", "-0.50"),
        ("DECIMAL(25,5)", "12345678901234567890.12345", "12345678901234567890.12345"),
        ("DECIMAL", "1.2500", "1.25"),
        ("SMALLDECIMAL", "1500", "1500"),
        ("REAL", "0.1", "0.1"),
        ("DOUBLE", "1.7976931348623157E308", "1.7976931348623157e308"),
        ("BOOLEAN", "TRUE", "true"),
        ("NVARCHAR(9)", "'ä😀'", "ä😀"),
        ("NVARCHAR(9)", "'a' || NCHAR(55357)", "a\\ud83d"),
        ("NVARCHAR(9)", "''", ""),
        ("NVARCHAR(5000)", &quoted_longest, &longest),
        ("VARBINARY(4)", "X'00FF'", "00FF"),
        ("DATE", "'1500-02-29'", "1500-02-29"),
        ("DATE", "''", "0000-00-00"),
        ("TIME", "'23:59:59'", "23:59:59"),
        ("SECONDDATE", "'0001-01-01 00:00:01'", "0001-01-01 00:00:01.0000000"),
        ("TIMESTAMP", "'9999-12-31 23:59:59.9999999'", "9999-12-31 23:59:59.9999999"),
    ];
    let columns: String =
        cases.iter().enumerate().map(|(n, (kind, ..))| format!(", C{n} {kind}")).collect();
    let mut rig = Rig::new(&format!("ID INTEGER PRIMARY KEY{columns}"));
    let (literals, texts) =
        (cases.map(|case| case.1).join(", "), cases.map(|case| case.2).join(","));
    rig.sql(&format!(
        "INSERT INTO APP.T VALUES (1, {literals}); INSERT INTO APP.T VALUES (2, {literals})"
    ));
    let mut capture = rig.open().await;
    rig.sql("DELETE FROM APP.T WHERE ID = 2; INSERT INTO APP.T (ID) VALUES (3)");
    assert_eq!(rig.load(&capture).await, [format!("1,{texts}"), format!("2,{texts}")]);
    assert_eq!(
        capture.drain().await,
        [format!("d 2,{texts}"), format!("c 3{}", ",NULL".repeat(cases.len()))]
    );
}

#[tokio::test]
async fn long_values_end_a_chunk_early() {
    let mut rig = Rig::new("ID INTEGER PRIMARY KEY, V NVARCHAR(5000)");
    rig.sql(&format!("INSERT INTO APP.T SELECT N, LPAD('', 5000, 'x') FROM {}", numbers(2000)));
    let capture = rig.open().await;
    let first = rig
        .connector()
        .loader()
        .await
        .unwrap()
        .read(&capture.job(Slice::All), "{}")
        .await
        .unwrap()
        .events
        .len();
    assert!((1..1000).contains(&first), "{first}");
    assert_eq!(rig.load(&capture).await.len(), 2000);
}

#[tokio::test]
async fn a_copy_needs_no_trigger_and_every_split_covers_the_table() {
    for (mode, columns, sign) in [
        ("key", "ID INTEGER PRIMARY KEY, V NVARCHAR(10)", "ORDER BY 1"),
        ("partition", "ID INTEGER PRIMARY KEY, V NVARCHAR(10)", "PARTITION (3)"),
        ("rowid", "ID INTEGER, V NVARCHAR(10)", "$rowid$"),
        ("key", "ID INTEGER, V NCLOB", "$rowid$"),
    ] {
        let mut rig = Rig::new(KEYED);
        rig.sql(&format!("DROP TABLE APP.T; CREATE COLUMN TABLE APP.T ({columns}) PARTITION BY HASH (ID) PARTITIONS 3"));
        rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' FROM {}", numbers(1500)));
        rig.restrict("SELECT");
        rig.set("snapshot.split.mode", mode);
        let (sender, statements) = std::sync::mpsc::channel();
        rig.simulator.intercept(move |sql| sender.send(sql.contains(sign)).ok().and(None));
        let mut job = rig.open_as(1, Start::Copy).await.unwrap().job(Slice::All);
        job.max_rows = 14;
        let (mut rows, mut expected) =
            (rig.try_load(&job).await.unwrap(), rig.rows("SELECT * FROM APP.T"));
        rows.sort();
        expected.sort();
        assert!(rows == expected && statements.try_iter().any(|seen| seen), "{mode} {columns}");
    }
}

#[tokio::test]
async fn a_condition_picks_rows_as_of_the_position_and_can_do_nothing_else() {
    let mut rig = Rig::new(KEYED);
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' || MOD(N, 3) FROM {}", numbers(7)));
    let capture = rig.open().await;
    rig.sql("UPDATE APP.T SET V = 'v1'");
    let matching = |condition: &str| capture.job(Slice::Matching(Some(condition.into())));
    assert_eq!(rig.try_load(&matching("V = 'v1'")).await.unwrap(), ["1,v1", "4,v1"]);
    assert_eq!(
        rig.try_load(&matching("1 = 0) OR (1 = 1")).await.unwrap_err().kind,
        ErrorKind::Data
    );
}

#[tokio::test]
async fn ddl_or_a_truncation_outdates_a_load() {
    for ddl in
        ["ALTER TABLE APP.T ADD (W INTEGER)", "ALTER TABLE APP.T DROP (V)", "TRUNCATE TABLE APP.T"]
    {
        let mut rig = Rig::new(KEYED);
        let mut capture = rig.open().await;
        rig.sql(ddl);
        assert_eq!(capture.source.loadable_rows(&rig.table).await, Ok(None), "{ddl}");
        assert_eq!(
            rig.try_load(&capture.job(Slice::All)).await.unwrap_err().kind,
            ErrorKind::Outdated,
            "{ddl}"
        );
        capture.drain().await;
        assert_eq!(capture.source.loadable_rows(&rig.table).await, Ok(Some(0)), "{ddl}");
    }
}
