//! Puts what the topic holds into a message that mends it, so that the key's chain stays whole.

use spile_api::Result;

use super::image::Object;
use super::message::Codec;
use super::reading::Style;
use crate::emit::Outlet;
use crate::format::Record;
use crate::settings::topics::TopicKind;

#[derive(Clone, Default)]
pub struct Patch {
    /// The image that the topic holds.
    pub held: Option<String>,
    /// Whether the source has no such row, so that the event's own values are blanks.
    pub is_gone: bool,
    /// The bytes of the topic's key, in place of the event's.
    pub key: Option<Vec<u8>>,
    /// The member that marks the row as deleted, which stays as the event has it.
    pub flag: Option<String>,
}

impl Patch {
    fn apply(&self, held: &Object, value: Object) -> String {
        let kept = Object(
            held.0
                .iter()
                .filter(|(name, _)| self.is_gone && self.flag.as_deref() != Some(name))
                .cloned()
                .collect(),
        );
        let (earlier, present) = match Style::of(&value) {
            Style::Bare => return value.overlaid(&kept).json(),
            Style::Envelope => {
                let [before, after] = [("before", held), ("after", &kept)].map(|(name, image)| {
                    value.object(name).map_or("null".into(), |row| row.overlaid(image).json())
                });
                return value.with("before", &before).with("after", &after).json();
            }
            Style::Canal => {
                ("old", value.objects("data").pop().unwrap_or_default().overlaid(&kept))
            }
            Style::CloudCanal => {
                ("before", value.objects("data").pop().unwrap_or_default().overlaid(&kept))
            }
        };
        let mut old = present.clone().overlaid(held);
        old.0.retain(|(name, json)| earlier == "before" || present.get(name) != Some(json));
        let (data, old) = (format!("[{}]", present.json()), format!("[{}]", old.json()));
        let is_update = !value.objects(earlier).is_empty();
        if is_update {
            value.with("data", &data).with(earlier, &old).json()
        } else {
            value.with("data", &data).json()
        }
    }
}

/// Patches the records of one event on their way to `outlet`.
pub struct Patching<'a> {
    pub outlet: &'a mut dyn Outlet,
    pub codec: &'a mut Codec,
    pub patch: &'a Patch,
}

impl Outlet for Patching<'_> {
    fn open(&mut self, topic: &str, kind: TopicKind) -> Result<()> {
        self.outlet.open(topic, kind)
    }

    fn needs_keys(&mut self, topic: &str) -> Result<bool> {
        self.outlet.needs_keys(topic)
    }

    fn put(&mut self, topic: &str, record: Record) -> Result<()> {
        let mut value = None;
        if let (Some(bytes), Some(held)) =
            (record.value, self.patch.held.as_deref().and_then(Object::parse))
        {
            let json = self.codec.json(bytes)?;
            value = Object::parse(&json)
                .map(|object| self.codec.like(bytes, &self.patch.apply(&held, object)))
                .transpose()?;
        }
        let key = record.key.map(|key| self.patch.key.as_deref().unwrap_or(key));
        self.outlet.put(topic, Record { key, value: value.as_deref().or(record.value), ..record })
    }

    /// A dead letter of blanks would mend nothing.
    fn is_sound(&self) -> bool {
        !self.patch.is_gone && self.outlet.is_sound()
    }
}
