//! What a comparison of a topic with its source must know of the rules.

use spile_api::{Change, Event, Origin, Row, Schema};

use super::deletes::ArchiveMode;
use super::{Pipeline, Rules, Script};

impl Rules {
    pub fn deletes_softly(&self) -> bool {
        self.deletes.soft
    }

    /// The column that marks deleted and archived rows.
    pub fn flag_column(&self, schema: &Schema) -> Option<usize> {
        let flags = self.deletes.soft || self.deletes.archive_mode == ArchiveMode::Flag;
        schema.columns.iter().position(|column| flags && column.name == self.deletes.column)
    }

    /// Why the topic may rightly hold rows that the source has lost. `row` is any that fits.
    pub fn keeps_deleted_rows(
        &self,
        pipeline: &Pipeline,
        script: Option<&mut Script>,
        row: Row,
    ) -> Option<&'static str> {
        let mut events = vec![Event {
            change: Change::Delete { before: row, new_key: None },
            origin: Origin::default(),
        }];
        // One that fails on such a row shows nothing either way.
        let outcome = script
            .filter(|_| pipeline.scripted && !self.deletes.soft)
            .map(|script| script.apply(&pipeline.schema, false, &mut events));
        match () {
            () if self.skips(if self.deletes.soft { "u" } else { "d" }) => {
                Some("skipped.operations leaves deletes out")
            }
            () if self.deletes.archive_mode == ArchiveMode::Skip => {
                Some("archived rows stay in it unmarked")
            }
            () if outcome == Some(Ok(()))
                && events.iter().all(|event| event.change.after().is_some()) =>
            {
                Some("the script holds deletes back")
            }
            () => None,
        }
    }
}
