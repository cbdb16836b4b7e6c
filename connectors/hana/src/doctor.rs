//! The checks of `spile doctor` that all HANA connectors share.

use spile_api::{Finding, Result, Severity, TableId, is_loopback};

use crate::catalog::{self, Server};
use crate::sql::dictionary::Part;
use crate::sql::objects::grant;
use crate::{Connection, ConnectionSettings, Selection};

pub fn connection(settings: &ConnectionSettings, server: &Server) -> Vec<Finding> {
    let connected = Finding::new(
        Severity::Ok,
        "Connection",
        format!("Logged in to {} as {}", server.database_id(), server.user),
    );
    let tls = match (
        settings.is_unverified(),
        settings.host_names().iter().all(|host| is_loopback(host)),
    ) {
        (_, true) => Finding::new(Severity::Ok, "TLS", "The server is on this machine"),
        (false, _) => Finding::new(Severity::Ok, "TLS", "Encrypted, with a verified certificate"),
        (true, _) => Finding::new(
            Severity::Warning,
            "TLS",
            format!("database.sslmode is {}, so the server is not verified", settings.ssl_mode),
        )
        .remedy("Use verify-full, with database.sslrootcert."),
    };
    let version = match server.version.starts_with("1.") {
        true => Finding::new(Severity::Error, "Version", &server.version)
            .remedy("Spile is written for HANA 2.0 and HANA Cloud."),
        false => Finding::new(Severity::Ok, "Version", &server.version),
    };
    vec![connected, tls, version]
}

/// For the ABAP dictionary, if the schema seems to have one. The catalog hides a dictionary that
/// is not granted, but ABAP schemas are named SAP....
pub async fn dictionary_grants(
    connection: &mut Connection,
    server: &Server,
    schema: &str,
) -> Result<Vec<String>> {
    let parts = Part::ALL.map(|part| TableId::new(schema, part.names()[0]));
    let is_abap = schema.starts_with("SAP") || catalog::table_exists(connection, &parts[0]).await?;
    Ok(parts.iter().filter(|_| is_abap).map(|part| grant("SELECT", part, &server.user)).collect())
}

/// Whether each pattern matches, and the user holds `needed` on each table.
pub async fn tables(
    connection: &mut Connection,
    server: &Server,
    selection: &Selection,
    tables: &[TableId],
    needed: &[&str],
) -> Result<Vec<Finding>> {
    let mut findings =
        vec![Finding::new(Severity::Ok, "Tables", format!("{} selected", tables.len()))];
    findings.extend(
        catalog::unmatched_patterns(selection, tables)
            .into_iter()
            .map(|problem| Finding::new(Severity::Error, "Tables", problem.message)),
    );
    let privileges = catalog::Privileges::of(connection, &server.user).await?;
    for table in tables {
        for privilege in needed.iter().filter(|privilege| !privileges.include(privilege, table)) {
            let finding = Finding::new(
                Severity::Error,
                table.to_string(),
                format!("The catalog shows no {privilege} privilege"),
            );
            findings.push(finding.remedy(grant(privilege, table, &server.user)));
        }
    }
    Ok(findings)
}
