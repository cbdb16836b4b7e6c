//! A set's subscription, and the tokens that SAP lists for it.

use serde::Deserialize;
use spile_api::{Error, ErrorKind, Result, Timestamp};

use crate::client::Client;
use crate::edm;
use crate::extraction::checked_token;
use crate::refusal::garbled;

const MAX_LINK_PAGES: usize = 20;
const MAX_LINKS: usize = 200_000;

#[derive(Clone)]
pub struct Link {
    pub token: String,
    pub created: Option<Timestamp>,
    pub is_initial: bool,
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct Links(pub Vec<Link>);

#[derive(Deserialize)]
struct Reply {
    d: Listing,
}

#[derive(Deserialize)]
struct Listing {
    results: Vec<Listed>,
    #[serde(rename = "__next")]
    next: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    delta_token: String,
    created_at: Option<String>,
    is_initial_load: Option<bool>,
}

impl Links {
    pub async fn of(client: &Client, set: &str) -> Result<Self> {
        let mut link = format!("DeltaLinksOf{set}?$format=json");
        let list = move |client: &Client| {
            let mut links = Vec::new();
            for _ in 0..MAX_LINK_PAGES {
                let reply = serde_json::from_slice(&client.document(&link, "application/json")?);
                let Reply { d: listing } = reply.map_err(garbled)?;
                for listed in listing.results {
                    links.push(Link {
                        token: checked_token(listed.delta_token.trim_matches('\''))?,
                        created: listed.created_at.as_deref().and_then(edm::timestamp),
                        is_initial: listed.is_initial_load == Some(true),
                    });
                }
                if links.len() > MAX_LINKS {
                    break;
                }
                let Some(next) = listing.next else {
                    // The Gateway cannot sort them.
                    links.sort_by_cached_key(|link| {
                        (link.created.map(Timestamp::text), link.token.clone())
                    });
                    return Ok(Self(links));
                };
                link = next;
            }
            Err(garbled("its pages never end"))
        };
        client.run(list).await.map_err(|error| error.during("Reading DeltaLinksOf"))
    }

    pub fn place(&self, token: &str) -> Option<usize> {
        self.0.iter().position(|link| link.token == token)
    }

    pub fn newest(&self) -> Option<&str> {
        self.0.last().map(|link| link.token.as_str())
    }

    /// Those that came after a token. It is a gap if that is not listed.
    pub fn after(&self, token: &str) -> Result<&[Link]> {
        let reason = match (self.place(token), self.0.is_empty()) {
            (Some(place), _) => return Ok(&self.0[place + 1..]),
            (None, true) => "the subscription has been ended",
            (None, false) => {
                "it has expired, or another reader with this user has taken the subscription over"
            }
        };
        Err(Error::new(
            ErrorKind::Gap,
            format!("SAP no longer lists the delta token {token}: {reason}"),
        ))
    }
}

pub async fn is_subscribed(client: &Client, set: &str) -> Result<bool> {
    match client.flag(format!("SubscribedTo{set}"), "SubscribedFlag").await {
        // The user needs no rights to a set that is left out.
        Err(error) if error.kind == ErrorKind::Denied && !client.config.selects(set) => Ok(false),
        outcome => outcome,
    }
}

pub async fn unsubscribe(client: &Client, set: &str) -> Result<()> {
    if is_subscribed(client, set).await?
        && !client.flag(format!("TerminateDeltasFor{set}"), "ResultFlag").await?
    {
        return Err(Error::new(
            ErrorKind::Busy,
            format!("SAP did not end the subscription to {set}"),
        )
        .remedy("If it lasts, delete the subscription in ODQMON."));
    }
    Ok(())
}
