//! Logins, URLs and pages.

use serde_json::{Map, Value, json};

use super::queue::{Entry, Set, Token};
use super::{Gateway, Service, metadata};
use crate::http::{Reply, Request, basic};
use crate::{PASSWORD, USER};

const CLIENT: &str = "100";
const PARAMETERS: [&str; 4] = ["$format", "$skiptoken", "!deltatoken", "sap-client"];
const TRACK_CHANGES: &str = "odata.track-changes";
/// For a client that states no preference.
const PAGE_ROWS: usize = 50_000;

fn reply(status: u16, body: &Value) -> Reply {
    Reply::new(status, "application/json", body.to_string()).with("DataServiceVersion", "2.0")
}

fn data(body: Value) -> Reply {
    reply(200, &Value::from_iter([("d", body)]))
}

fn refusal(status: u16, code: &str, message: &str) -> Reply {
    reply(status, &json!({"error": {"code": code, "message": {"lang": "en", "value": message}}}))
}

/// A dead token gets the same answer as a busy queue.
fn cannot_open() -> Reply {
    refusal(400, "RSODP_ODATA/013", "RODPS_REPL_ODP_OPEN could not open the extraction")
}

fn not_found() -> Reply {
    refusal(404, "/IWBEP/CM_MGW_RT/020", "There is no such resource")
}

fn preferences(request: &Request) -> impl Iterator<Item = &str> {
    request.header("prefer").unwrap_or_default().split(',').map(str::trim)
}

impl Service {
    pub(super) fn answer(&mut self, request: &Request) -> Reply {
        let path: Vec<_> = request.path.iter().map(String::as_str).collect();
        let authorization = request.header("authorization").unwrap_or_default();
        let has_password = authorization == basic(&format!("{USER}:{PASSWORD}"));
        let is_admitted = has_password
            || self.options.client_certificates
            || authorization == format!("Bearer {}", self.access_token);
        match (request.method.as_str(), &path[..]) {
            ("POST", ["sap", "bc", "sec", "oauth2", "token"])
                if has_password && request.body.starts_with(b"grant_type=client_credentials") =>
            {
                let token = self.access_token.to_string();
                reply(
                    200,
                    &json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600}),
                )
            }
            _ if !is_admitted || request.parameter("sap-client").unwrap_or(CLIENT) != CLIENT => {
                Reply::new(401, "text/html", "<html><body>Logon failed</body></html>")
            }
            ("GET", ["sap", "opu", "odata", "sap", Gateway::SERVICE, resource @ ..]) => {
                self.resource(request, resource).unwrap_or_else(not_found)
            }
            _ => not_found(),
        }
    }

    fn resource(&mut self, request: &Request, path: &[&str]) -> Option<Reply> {
        if path == ["$metadata"] {
            return Some(Reply::new(200, "application/xml", metadata::document(self)));
        }
        let takes_json = request.parameter("$format") == Some("json")
            || request.header("accept").is_some_and(|types| types.contains("application/json"));
        if !takes_json || request.query.iter().any(|(name, _)| !PARAMETERS.contains(&&**name)) {
            return Some(refusal(501, "SIMULATOR/001", "Atom and query options are not simulated"));
        }
        Some(match path {
            [] | [""] => data(json!({"EntitySets": Vec::from_iter(self.sets.keys())})),
            [link, "ChangesAfter"] => {
                let link = link.strip_prefix("DeltaLinksOf")?.strip_suffix(')')?;
                let (set, key) = link.split_once('(')?;
                self.extract(request, set, Some(key.trim_start_matches("DeltaToken=")))?
            }
            [name] if let Some(set) = name.strip_prefix("DeltaLinksOf") => {
                let link = |token: &Token| {
                    let created = format!("/Date({})/", token.created.as_millisecond());
                    json!({"DeltaToken": token.name, "CreatedAt": created, "IsInitialLoad": token.initial})
                };
                data(json!({"results": Vec::from_iter(self.sets.get(set)?.tokens().map(link))}))
            }
            [name] if let Some(set) = name.strip_prefix("SubscribedTo") => {
                data(json!({*name: {"SubscribedFlag": self.sets.get(set)?.is_subscribed()}}))
            }
            [name] if let Some(set) = name.strip_prefix("TerminateDeltasFor") => {
                data(json!({*name: {"ResultFlag": self.sets.get_mut(set)?.unsubscribe()}}))
            }
            [set] => self.extract(request, set, request.parameter("!deltatoken"))?,
            _ => return None,
        })
    }

    /// `token` is in quotes.
    fn extract(&mut self, request: &Request, name: &str, token: Option<&str>) -> Option<Reply> {
        let (options, set) = (&self.options, self.sets.get_mut(name)?);
        let tracked = preferences(request).any(|preference| preference == TRACK_CHANGES);
        let page_rows = preferences(request)
            .find_map(|preference| preference.strip_prefix("odata.maxpagesize=")?.parse().ok())
            .map_or(PAGE_ROWS, |rows: usize| rows.clamp(1, 2_000_000_000));
        let place = match (request.parameter("$skiptoken"), token) {
            _ if set.busy => None,
            (Some(skip), _) => skip
                .split_once('_')
                .and_then(|(number, first)| number.parse().ok().zip(first.parse().ok())),
            (None, Some(token)) => {
                (token.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')))
                    .and_then(|token| Some((set.delta(token, page_rows)?, 0)))
            }
            (None, None) => Some((set.load(tracked, page_rows), 0)),
        };
        let Some((number, first)) = place.filter(|place| set.extractions.contains_key(&place.0))
        else {
            return Some(cannot_open());
        };
        let ready = std::mem::replace(&mut set.extractions.get_mut(&number)?.ready, first);
        if options.switches.slow_packages && ready < first {
            let message = "RODPS_REPL_ODP_FETCH_XML: the package is still being extracted";
            return Some(refusal(400, "RSODP_ODATA/012", message));
        }

        let asked = format!("{}://{}", options.scheme(), request.header("host")?);
        let origin = options.link_origin.as_ref().unwrap_or(&asked);
        let absolute = format!("{origin}/sap/opu/odata/sap/{}/{name}", Gateway::SERVICE);
        let link = if options.switches.relative_links { name } else { &absolute };
        let extraction = &set.extractions[&number];
        let rest = extraction.entries.get(first..)?;
        let rows =
            rest.iter().take(extraction.page_rows).map(|entry| entity(set, name, &absolute, entry));
        let mut page = Value::from_iter([("results", Value::from_iter(rows))]);
        if rest.len() > extraction.page_rows {
            let next = first + extraction.page_rows;
            page["__next"] = format!("{link}?$skiptoken={number}_{next}").into();
        } else if let Some(token) =
            extraction.token.as_ref().filter(|_| options.switches.sends_delta_link)
        {
            page["__delta"] = format!("{link}?!deltatoken='{token}'").into();
        }
        let tracking =
            if extraction.token.is_some() { format!("{TRACK_CHANGES},") } else { "".into() };
        let applied = format!("{tracking}odata.maxpagesize={}", extraction.page_rows);
        Some(data(page).with("Preference-Applied", &applied))
    }
}

fn entity(set: &Set, name: &str, url: &str, Entry { mode, counter, row }: &Entry) -> Value {
    let key: Vec<_> =
        row[..set.model.keys].iter().flatten().map(|part| format!("'{part}'")).collect();
    let (uri, kind) =
        (format!("{url}({})", key.join(",")), format!("{}.{name}Type", Gateway::SERVICE));
    let mut entity =
        Map::from_iter([("__metadata".into(), json!({"id": uri, "uri": uri, "type": kind}))]);
    for (index, property) in set.model.properties.iter().enumerate() {
        let value = row.get(index).and_then(|text| property.json(text.as_ref()?));
        entity.insert(property.name.clone(), value.unwrap_or_default());
    }
    entity.insert("ODQ_CHANGEMODE".into(), json!(mode));
    entity.insert("ODQ_ENTITYCNTR".into(), json!(counter.to_string()));
    entity.into()
}
