//! Connect's settings for records that cannot be sent.

use spile_api::settings::Problem;
use spile_api::{choice, settings};

use crate::format::TopicName;

choice!(
    pub enum Tolerance {
        Nothing = "none",
        All = "all",
    }
);

settings! {
    pub struct ErrorSettings in "Errors" {
        /// With `all`, a change that is too large, fails the script or cannot be encoded goes to the
        /// dead-letter topic. With `none` it stops its table.
        tolerance: Tolerance = "errors.tolerance", "none";
        /// That topic.
        topic: Option<TopicName> = "errors.deadletterqueue.topic.name";
    }
}

impl ErrorSettings {
    pub fn dead_letter_topic(self, problems: &mut Vec<Problem>) -> Option<String> {
        if self.tolerance == Tolerance::All && self.topic.is_none() {
            problems.push(Problem::new(
                "errors.deadletterqueue.topic.name",
                "Without it, errors.tolerance=all would lose changes.",
            ));
        }
        self.topic.filter(|_| self.tolerance == Tolerance::All).map(|topic| topic.to_string())
    }
}
