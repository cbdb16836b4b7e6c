//! Public recordings of real Gateways. None is of an ODP service.

use std::path::PathBuf;
use std::time::Duration;

use spile_api::{Result, Row};

use crate::page::{self, Meter};
use crate::settings::Config;
use crate::table::{Sighting, Table};
use crate::{metadata, refusal};

fn table(document: &[u8], set: &str) -> Table {
    let service = metadata::parse(document).unwrap();
    Table::new(&config(), service.sets.iter().find(|each| each.name == set).unwrap()).unwrap()
}

fn config() -> Config {
    let pairs = [("odp.url", "http://127.0.0.1/S"), ("odp.user", "u"), ("odp.password", "p")];
    Config::read(&pairs.map(|(name, value)| (name.into(), value.into())).into()).unwrap()
}

fn rows(body: &[u8], table: &Table) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    page::read(body, &Meter::new(u64::MAX, Duration::MAX), table, &mut |row| {
        let Sighting::Present(row) = row else { panic!("a delete") };
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// The catalog's feed comes without its metadata.
fn catalog(feed: &[u8]) -> Table {
    let feed: serde_json::Value = serde_json::from_slice(feed).unwrap();
    let property = |(name, value): (&String, &serde_json::Value)| {
        let kind = match value {
            serde_json::Value::Object(_) => {
                return format!(r#"<NavigationProperty Name="{name}"/>"#);
            }
            serde_json::Value::Bool(_) => "Boolean",
            serde_json::Value::Number(_) => "Int16",
            _ if name == "UpdatedDate" => "DateTime",
            _ => "String",
        };
        format!(r#"<Property Name="{name}" Type="Edm.{kind}"/>"#)
    };
    let properties: String =
        feed["d"]["results"][0].as_object().unwrap().iter().map(property).collect();
    let document = format!(
        r#"<Edmx Version="1.0"><Schema Namespace="N"><EntityType Name="T"><Key><PropertyRef Name="ID"/></Key>
        {properties}</EntityType><EntitySet Name="S" EntityType="N.T"/></Schema></Edmx>"#
    );
    table(document.as_bytes(), "S")
}

#[test]
#[ignore = "needs the public samples in SPILE_TEST_DATA"]
fn shared_data_of_gateways_parses_or_is_refused_for_its_reason() {
    let folder = PathBuf::from(std::env::var("SPILE_TEST_DATA").unwrap()).join("odp");
    let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
    let all_types = table(&read("cdap_alltypes_metadata.xml"), "AllDataTypes");
    let manifest = String::from_utf8(read("MANIFEST.tsv")).unwrap();
    let names: Vec<_> =
        manifest.lines().skip(1).filter_map(|line| line.split('\t').next()).collect();
    assert!(names.len() >= 9);
    for name in names {
        let bytes = read(name);
        let refusal = || rows(&bytes, &all_types).unwrap_err().cause;
        match name {
            _ if name.ends_with("_metadata.xml") => {
                let service = metadata::parse(&bytes).unwrap();
                assert_eq!(
                    service.sets.len(),
                    String::from_utf8_lossy(&bytes).matches("<EntitySet ").count()
                );
                assert!(
                    service.selected(&config()).unwrap_err().cause.contains("tracks changes"),
                    "{name}"
                );
                for error in service.sets.iter().filter_map(|set| Table::new(&config(), set).err())
                {
                    assert!(
                        error.cause.contains("no column can hold") && !error.cause.contains("Edm."),
                        "{name}: {error}"
                    );
                }
            }
            "cdap_alltypes.json" => {
                let rows = rows(&bytes, &all_types).unwrap();
                let texts: Vec<_> =
                    rows[2].iter().map(|value| format!("{:.36}", value.to_string())).collect();
                assert_eq!(
                    texts.join("|"),
                    "500000002|151C2F00020000000D000E0014002100FFFF|true|127|123.456|1.7976931348623157e308|3.4028235e38|\
                     484f2eb4-f60d-4652-8673-6517d7c64d0e|32767|2147483647|9223372036854775807|-128|Some string|11:10:59|\
                     1984-12-08 01:01:01.0000000|2002-10-10 16:00:01.0000000"
                );
            }
            "gateway_catalog_services.json" => {
                let rows = rows(&bytes, &catalog(&bytes)).unwrap();
                assert_eq!(
                    rows.len(),
                    String::from_utf8_lossy(&bytes).matches("\"MetadataUrl\"").count()
                );
                assert_eq!(rows[0][8].to_string(), "2014-05-26 14:55:46.0000000");
            }
            "cdap_alltypes_atom.xml" => assert!(refusal().contains("XML in place of JSON")),
            "gateway_service_document.json" => assert!(refusal().contains("no d.results")),
            "gateway_error_inner.json" => assert_eq!(
                refusal::explanation(&bytes).unwrap(),
                ("/UI5/UI5_REP_LOAD/006".into(), "Test run indicated an error".into())
            ),
            _ => panic!("nothing is expected of {name}"),
        }
    }
}
