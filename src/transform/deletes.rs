//! Tells archiving from deleting, and keeps deleted rows with a flag.

use spile_api::{Change, Column, ColumnType, Event, Result, Schema, Text, Value, choice, settings};

const LIVE: Value = Value::Int(0);
const DELETED: Value = Value::Int(1);
const ARCHIVED: Value = Value::Int(2);

choice!(
    pub enum ArchiveMode {
        Delete = "delete",
        Skip = "skip",
        Flag = "flag",
    }
);

settings! {
    pub struct DeleteSettings in "Deletes" {
        /// The SAP application users whose deletes are archiving, in any letter case.
        archive_users: Vec<String> = "archive.users";
        /// Whether an archived row is sent like any delete, left out, or kept with its flag set to 2.
        archive_mode: ArchiveMode = "archive.handling.mode", "delete";
        /// Whether a delete becomes an update that sets the flag to 1, or for archiving to 2.
        soft: bool = "soft.delete.enabled", "false";
        /// The name of the flag's column, which is 0 in live rows.
        column: String = "soft.delete.column", "__row_state";
    }
}

impl DeleteSettings {
    fn adds_flag(&self) -> bool {
        self.soft || self.archive_mode == ArchiveMode::Flag
    }

    pub fn add_flag(&self, schema: &mut Schema) -> Result<()> {
        let (name, type_name) = (self.column.clone(), "SMALLINT".into());
        let flag = Column {
            name,
            kind: ColumnType::Int16,
            nullable: false,
            type_name,
            length: None,
            default: Some("0".into()),
        };
        if self.adds_flag() {
            super::add_column(schema, flag, "soft.delete.column")
        } else {
            Ok(())
        }
    }

    pub fn apply(&self, events: &mut Vec<Event>) {
        if self.adds_flag()
            || !self.archive_users.is_empty()
            || self.archive_mode == ArchiveMode::Skip
        {
            events.retain_mut(|event| self.keep(event));
        }
    }

    /// For the keys that have changed since `apply`.
    pub fn soften_key_changes(&self, schema: &Schema, events: &mut [Event]) {
        let flag = schema.columns.iter().position(|column| column.name == self.column);
        let Some(flag) = flag.filter(|_| self.soft) else { return };
        for Event { change, .. } in events {
            if let Change::Delete { before, new_key: Some(_) } = change {
                let mut after = before.clone();
                after[flag] = DELETED;
                *change = Change::Update { before: Some(std::mem::take(before)), after };
            }
        }
    }

    fn keep(&self, Event { change, origin }: &mut Event) -> bool {
        let is_archiver =
            |user: &Text| self.archive_users.iter().any(|listed| listed.eq_ignore_ascii_case(user));
        origin.archived |= matches!(change, Change::Delete { new_key: None, .. })
            && origin.user.iter().any(is_archiver);
        if origin.archived && self.archive_mode == ArchiveMode::Skip {
            return false;
        }
        match change {
            _ if !self.adds_flag() => {}
            Change::Read { after } | Change::Create { after, .. } => after.push(LIVE),
            Change::Update { before, after } => {
                before.iter_mut().chain([after]).for_each(|row| row.push(LIVE))
            }
            Change::Delete { before, .. } if self.soft || origin.archived => {
                let flagged = |flag| before.iter().cloned().chain([flag]).collect();
                *change = Change::Update {
                    before: Some(flagged(LIVE)),
                    after: flagged(if origin.archived { ARCHIVED } else { DELETED }),
                };
            }
            Change::Delete { before, .. } => before.push(LIVE),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use spile_api::Origin;
    use spile_api::settings::Settings;

    use super::*;

    /// What becomes of a clerk's delete, an archiving delete, and the archiver's change of a key.
    fn outcome(mode: &str, soft: &str) -> String {
        let given = [
            ("archive.users", "batch_arch"),
            ("archive.handling.mode", mode),
            ("soft.delete.enabled", soft),
        ];
        let settings = DeleteSettings::read(
            &given.map(|(name, value)| (name.into(), value.into())).into(),
            &mut Vec::new(),
        )
        .unwrap();
        let delete = |(user, new_key): (&str, _)| Event {
            change: Change::Delete { before: vec![Value::Int(7)], new_key },
            origin: Origin { user: Some(user.into()), ..Origin::default() },
        };
        let mut events = [("CLERK", None), ("BATCH_ARCH", None), ("BATCH_ARCH", Some(Vec::new()))]
            .map(delete)
            .into();
        settings.apply(&mut events);
        let describe = |Event { change, origin }: &Event| {
            let row: String = change.row().iter().map(Value::to_string).collect();
            format!(
                "{}{row}{}",
                if change.after().is_some() { 'u' } else { 'd' },
                if origin.archived { "a" } else { "" }
            )
        };
        events.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn archiving_is_marked_and_handled_as_chosen() {
        for (mode, soft, expected) in [
            ("delete", "false", "d7 d7a d7"),
            ("skip", "false", "d7 d7"),
            ("flag", "false", "d70 u72a d70"),
            ("delete", "true", "u71 u72a u71"),
            ("skip", "true", "u71 u71"),
        ] {
            assert_eq!(outcome(mode, soft), expected, "{mode} {soft}");
        }
    }
}
