//! Generates docs/settings.md from the declarations.

use spile_api::settings::{Definition, Kind, Settings};

use super::kafka::Tuning;
use super::topics::Group;
use super::{connector, worker};
use crate::plugins::PLUGINS;
use crate::transform::connect::Transforms;

pub fn page() -> String {
    let mut page = String::from(
        "# Settings\n\n\
         <!-- Generated from the declarations. To refresh: UPDATE_GENERATED=1 cargo test --test generated -->\n\n\
         An unknown setting is refused with the nearest known name. An empty value counts as left out,\n\
         unless its setting says otherwise.\n\
         Regular expressions match whole names in any letter case, and are separated by commas.\n\n\
         ## Worker\n\n\
         `spile worker FILE` reads a UTF-8 Java properties file, or TOML if the name ends in `.toml`.\n\
         A variable such as `SPILE_BOOTSTRAP_SERVERS` overrides the file; two underscores stand for one.\n\
         Values can use the [providers](security.md#providers), without limits on what they read.\n\n\
         `producer.NAME` and `admin.NAME` override a Kafka setting for the tasks' producers or for topic\n\
         creation. Any other name under these prefixes, or under `kafka.` for all clients, is passed to\n\
         librdkafka.\n",
    );
    page += &tables(&worker::definitions());
    page += &ignored(worker::IGNORED);
    // Each setting stands once, under the connectors that have it.
    let mut sections: Vec<(Vec<&str>, Vec<Definition>)> = Vec::new();
    let all = PLUGINS.map(|plugin| (plugin.class, connector::definitions(plugin)));
    for definition in all.iter().flat_map(|(_, definitions)| definitions) {
        let has_it = |definitions: &[Definition]| {
            definitions.iter().any(|other| row(other) == row(definition))
        };
        let classes: Vec<_> =
            all.iter().filter(|(_, own)| has_it(own)).map(|(class, _)| *class).collect();
        match sections.iter_mut().find(|(others, _)| *others == classes) {
            Some((_, listed)) if has_it(listed) => {}
            Some((_, listed)) => listed.push(definition.clone()),
            None => sections.push((classes, vec![definition.clone()])),
        }
    }
    sections.sort_by_key(|(classes, _)| std::cmp::Reverse(classes.len()));
    for (classes, definitions) in sections {
        let title =
            if classes.len() == all.len() { "Every connector".into() } else { classes.join(", ") };
        page += &format!("\n## {title}\n{}", tables(&definitions));
    }
    page += &ignored(connector::IGNORED);
    page += "\n## Settings under a prefix\n\n\
             The producer settings go under `producer.` on the worker and under `producer.override.` on a\n\
             connector, which can override no others.\n\n\
             The topic settings go under `topic.creation.default.` or `topic.creation.GROUP.` on a connector.\n\
             Any other name there is a topic config, such as `retention.ms`. The first group that includes a\n\
             topic applies, on top of the default group. Topics that exist are never changed.\n";
    page += &tables(&[Tuning::definitions(), Group::definitions()].concat());
    page += "\n## Settings of transforms\n\n\
        They go under `transforms.NAME.` or `predicates.NAME.`. Row filters and masks have names of their own\n\
        making: see [Filters and masks](filters.md).\n";
    page + &tables(&Transforms::definitions())
}

fn tables(definitions: &[Definition]) -> String {
    let table = |group: &[Definition]| {
        let rows: String = group.iter().map(row).collect();
        format!(
            "\n### {}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}",
            group[0].group
        )
    };
    definitions.chunk_by(|a, b| a.group == b.group).map(table).collect()
}

fn row(definition: &Definition) -> String {
    let default = match definition.default {
        Some(default) => format!("`{default}`"),
        None if definition.required => "required".into(),
        None => String::new(),
    };
    let choices = match definition.kind {
        Kind::Choice(words) => format!(" Values: `{}`.", words.join("`, `")),
        _ => String::new(),
    };
    format!("| `{}` | {default} | {}{choices} |\n", definition.name, definition.documentation)
}

fn ignored(names: &[&str]) -> String {
    let names: Vec<_> = names
        .iter()
        .map(|name| format!("`{name}{}`", if name.ends_with('.') { "*" } else { "" }))
        .collect();
    format!("\nAccepted, and logged as ignored: {}.\n", names.join(", "))
}
