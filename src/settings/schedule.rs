//! Cron patterns, daily windows and time zones, as settings.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use spile_api::settings::{Kind, SettingType};

#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl SettingType for Zone {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        TimeZone::get(text)
            .map(Self)
            .map_err(|_| "Use an IANA name, such as Europe/Berlin or UTC.".into())
    }
}

#[derive(Clone, Debug)]
pub struct Cron(croner::Cron);

impl SettingType for Cron {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "Use minute, hour, day, month and weekday, such as 30 2 * * SUN, with or without seconds before them";
        let cron = text.parse().map(Self).map_err(|error| format!("{FORM}. {error}"))?;
        match cron.next_after(crate::clock::now_ms(), &Zone(TimeZone::UTC)) {
            Some(_) => Ok(cron),
            None => Err("This pattern names no time to come.".into()),
        }
    }
}

impl Cron {
    pub fn next_after(&self, time_ms: i64, zone: &Zone) -> Option<i64> {
        let start = Timestamp::from_second(time_ms.div_euclid(1000))
            .ok()?
            .to_zoned_datetime(zone.0.clone());
        Some(self.0.find_next_occurrence(&start, false).ok()?.timestamp().as_millisecond())
    }
}

#[derive(Clone, Debug)]
pub struct Windows(Vec<(Time, Time)>);

impl SettingType for Windows {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let window = |entry: &String| {
            let (from, to) = entry.split_once('-')?;
            let [from, to] = [from, to]
                .map(|time| Time::strptime("%H:%M", time.trim().replace("24:00", "00:00")).ok());
            from.zip(to)
        };
        let windows: Option<Vec<_>> = Vec::<String>::parse(text)?.iter().map(window).collect();
        windows
            .filter(|windows| !windows.is_empty())
            .map(Self)
            .ok_or_else(|| "Write each window as HH:MM-HH:MM, such as 22:00-05:30.".into())
    }
}

impl Windows {
    pub fn contain(&self, time_ms: i64, zone: &Zone) -> bool {
        let time =
            zone.0.to_datetime(Timestamp::from_millisecond(time_ms).unwrap_or_default()).time();
        self.0.iter().any(|&(from, to)| {
            if from < to { from <= time && time < to } else { from <= time || time < to }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn a_nightly_run_happens_once_when_the_clocks_change() {
        let (nightly, berlin) =
            (Cron::parse("30 2 * * *").unwrap(), Zone::parse("europe/berlin").unwrap());
        for (after, next) in [
            ("2027-01-04T01:30:00Z", "2027-01-05T01:30:00Z"),
            ("2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z"),
            ("2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"),
        ] {
            assert_eq!(nightly.next_after(ms(after) + 7, &berlin), Some(ms(next)), "{after}");
        }
        assert!(Cron::parse("0 0 30 2 *").is_err() && Cron::parse("nightly").is_err());
    }

    #[test]
    fn a_window_is_in_local_time_and_may_span_midnight() {
        let (windows, berlin) = (
            Windows::parse("22:00-5:30, 12:00 - 13:00").unwrap(),
            Zone::parse("Europe/Berlin").unwrap(),
        );
        for (time, open) in [
            ("20:59", false),
            ("21:00", true),
            ("04:29", true),
            ("04:30", false),
            ("11:30", true),
            ("12:00", false),
        ] {
            assert_eq!(
                windows.contain(ms(&format!("2027-01-04T{time}:00Z")), &berlin),
                open,
                "{time}"
            );
        }
        assert!(
            Windows::parse("00:00-24:00").unwrap().contain(0, &berlin)
                && Windows::parse("22-5").is_err()
        );
    }
}
