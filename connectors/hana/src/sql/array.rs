//! Reads an ARRAY as a JSON array of texts ("MEMBER_AT Function", "CARDINALITY Function",
//! "STRING_AGG Function"). The driver would take the bytes after a NULL array for its elements.

use spile_api::{Column, Error, ErrorKind, Result, Text};

const MAX_ELEMENTS: usize = 5000;
const TOO_LONG: &str = "too long";

pub(crate) fn as_json(array: &str) -> String {
    let text = format!("TO_NVARCHAR(MEMBER_AT({array}, e.ELEMENT_NUMBER))");
    let element = format!(
        r#"COALESCE('"' || REPLACE(REPLACE({text}, '\', '\\'), '"', '\"') || '"', 'null')"#
    );
    let elements = format!(
        "SELECT STRING_AGG({element}, ',' ORDER BY e.ELEMENT_NUMBER) \
         FROM SERIES_GENERATE_INTEGER(1, 0, {MAX_ELEMENTS}) e WHERE e.ELEMENT_NUMBER <= CARDINALITY({array})"
    );
    format!(
        "TO_NCLOB(CASE WHEN CARDINALITY({array}) > {MAX_ELEMENTS} THEN '{TOO_LONG}' \
         WHEN {array} IS NOT NULL THEN '[' || COALESCE(({elements}), '') || ']' END)"
    )
}

/// Escapes the control characters that [`as_json`] leaves.
pub(crate) fn finish(json: &mut Text, column: &Column) -> Result<()> {
    if json == TOO_LONG {
        let cause = format!("An array in {} has over {MAX_ELEMENTS} elements", column.name);
        return Err(Error::new(ErrorKind::Data, cause)
            .remedy("Leave the column out with column.exclude.list."));
    }
    let escaped = |character: char| match character {
        ..' ' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    if json.contains(|character| character < ' ') {
        *json = json.chars().map(escaped).collect();
    }
    Ok(())
}
