//! Generated files must match the code. `UPDATE_GENERATED=1` rewrites them.

fn check(path: &str, expected: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, expected).unwrap();
    }
    let actual = std::fs::read_to_string(path).unwrap_or_default();
    assert!(
        actual == expected,
        "{path} is out of date. Run: UPDATE_GENERATED=1 cargo test --test generated"
    );
}

#[test]
fn the_settings_page_matches_the_declarations() {
    check("docs/settings.md", &spile::settings::reference::page());
}

#[test]
fn the_openapi_description_matches_the_routes() {
    check("schemas/openapi.json", &format!("{:#}\n", spile::rest::openapi()));
}

#[test]
fn the_types_page_and_the_message_schemas_match_the_encoders() {
    check("docs/types.md", &spile::reference::types_page());
    for (name, content) in spile::reference::schema_files() {
        check(&format!("schemas/{name}"), &format!("{content:#}\n"));
    }
}

/// For a page that is written by hand, except for its last section.
fn check_ending(path: &str, heading: &str, expected: &str) {
    let page = std::fs::read_to_string(path).unwrap();
    let (start, _) = page.split_once(heading).expect(heading);
    check(path, &format!("{start}{heading}\n{expected}"));
}

#[test]
fn the_lists_of_routes_and_metrics_match_the_declarations() {
    check_ending("docs/rest.md", "## Routes\n", &spile::rest::route_table());
    check_ending("docs/metrics.md", "## Metrics\n", &spile::metrics::catalog::table());
}
