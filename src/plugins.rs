//! The connectors that this worker offers.

use spile_api::Plugin;

pub static PLUGINS: [&Plugin; 4] = [
    &spile_hana_trigger::PLUGIN,
    &spile_hana_log::PLUGIN,
    &spile_sap_cds::PLUGIN,
    &spile_sap_odp::PLUGIN,
];

/// As in Connect, the package and a trailing `Connector` can be left out.
pub fn find(class: &str) -> Option<&'static Plugin> {
    let alias = |class: &str| {
        let simple = class.trim().rsplit('.').next().unwrap_or_default();
        simple.trim_end_matches("Connector").to_owned()
    };
    PLUGINS.into_iter().find(|plugin| alias(plugin.class) == alias(class))
}

pub fn unknown_class_message() -> String {
    let classes = PLUGINS.map(|plugin| plugin.class).join(", ");
    format!("There is no such connector class. Use one of: {classes}.")
}
