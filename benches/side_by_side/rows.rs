//! The table and its changes, in SQL that HANA and PostgreSQL both run.

/// What the two spell differently. Each is about a number `N`.
pub struct Dialect {
    /// A `FROM` item with the numbers from `$FROM` to just below `$TO`.
    pub numbers: &'static str,
    pub timestamp: &'static str,
    pub date: &'static str,
    pub table_kind: &'static str,
    pub text_type: &'static str,
}

pub const HANA: Dialect = Dialect {
    numbers: "(SELECT GENERATED_PERIOD_START AS N FROM SERIES_GENERATE_INTEGER(1, $FROM, $TO))",
    timestamp: "ADD_SECONDS(TO_TIMESTAMP('2024-01-01 00:00:00.123456'), N)",
    date: "ADD_DAYS(TO_DATE('2020-01-01'), MOD(N, 2000))",
    table_kind: "COLUMN TABLE",
    text_type: "NVARCHAR",
};

pub const POSTGRES: Dialect = Dialect {
    numbers: "generate_series($FROM, $TO - 1) AS N",
    timestamp: "TIMESTAMP '2024-01-01 00:00:00.123456' + N * INTERVAL '1 second'",
    date: "DATE '2020-01-01' + MOD(N, 2000)",
    table_kind: "TABLE",
    text_type: "VARCHAR",
};

/// Name, length, and how many different values there are.
const OTHER_STRINGS: [(&str, usize, u32); 9] = [
    ("MATNR", 18, 50_021),
    ("WERKS", 4, 41),
    ("LGORT", 4, 97),
    ("MATKL", 9, 499),
    ("PSTYV", 4, 13),
    ("MEINS", 3, 7),
    ("WAERK", 5, 11),
    ("ERNAM", 12, 1009),
    ("ARKTX", 24, 999_983),
];

fn padded(number: &str, length: usize) -> String {
    format!("LPAD(CAST({number} AS VARCHAR(20)), {length}, '0')")
}

impl Dialect {
    /// Twelve strings, of which three are the key, three decimals, three integers, a timestamp
    /// and a date.
    fn columns(&self) -> Vec<(&'static str, String, String)> {
        let text = |length| format!("{}({length})", self.text_type);
        let mut columns = vec![
            ("MANDT", text(3), "'100'".to_owned()),
            ("VBELN", text(10), padded("N - MOD(N, 5)", 10)),
            ("POSNR", text(6), padded("MOD(N, 5)", 6)),
        ];
        columns.extend(OTHER_STRINGS.map(|(name, length, values)| {
            (name, text(length), padded(&format!("MOD(N * 31, {values})"), length))
        }));
        columns.extend([("NETWR", 999_983), ("NETPR", 9973), ("WAVWR", 99_991)].map(
            |(name, values)| {
                (name, "DECIMAL(15,2)".into(), format!("MOD(N * 17, {values}) * 0.37"))
            },
        ));
        columns.extend(
            [("KWMENG", 1000), ("KPEIN", 10), ("OBJNR", 10_000_019)]
                .map(|(name, values)| (name, "INTEGER".into(), format!("MOD(N * 7, {values})"))),
        );
        columns.extend([
            ("CHANGED_AT", "TIMESTAMP".into(), self.timestamp.into()),
            ("ERDAT", "DATE".into(), self.date.into()),
        ]);
        columns
    }

    pub fn create(&self, table: &str) -> String {
        let columns: Vec<_> =
            self.columns().iter().map(|(name, kind, _)| format!("{name} {kind}")).collect();
        format!(
            "CREATE {} APP.{table} ({}, PRIMARY KEY (MANDT, VBELN, POSNR))",
            self.table_kind,
            columns.join(", ")
        )
    }

    pub fn filled(&self, table: &str, rows: u32) -> Vec<String> {
        let fill =
            (0..rows).step_by(50_000).map(|from| self.insert(table, from, rows.min(from + 50_000)));
        [self.create(table)].into_iter().chain(fill).collect()
    }

    pub fn insert(&self, table: &str, from: u32, to: u32) -> String {
        let values: Vec<_> = self.columns().into_iter().map(|(.., value)| value).collect();
        let numbers =
            self.numbers.replace("$FROM", &from.to_string()).replace("$TO", &to.to_string());
        format!("INSERT INTO APP.{table} SELECT {} FROM {numbers}", values.join(", "))
    }

    /// As many changes as the table has rows: two fifths inserts, two fifths updates and one
    /// fifth deletes, in transactions of up to 400.
    pub fn changes(&self, table: &str, rows: u32) -> Vec<String> {
        const STEP: u32 = 1000;
        let step = |from: u32| {
            let to = rows.min(from + STEP);
            let within = format!("MANDT = '100' AND VBELN >= '{from:010}' AND VBELN < '{to:010}'");
            [
                self.insert(table, rows + from, rows + from + (to - from) / 5 * 2),
                format!(
                    "UPDATE APP.{table} SET NETWR = NETWR + 1, KWMENG = KWMENG + 1 WHERE {within} AND POSNR < '000002'"
                ),
                format!("DELETE FROM APP.{table} WHERE {within} AND POSNR > '000003'"),
            ]
        };
        (0..rows).step_by(STEP as usize).flat_map(step).collect()
    }
}
