//! What a process has used, as Linux counts it.

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::process::Process;

/// The unit of the times in /proc, which is the same on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all its threads, also those that have ended.
pub fn cpu_seconds(process: &Process) -> Result<f64> {
    cpu_seconds_of(process.id())
}

pub fn own_cpu_seconds() -> Result<f64> {
    cpu_seconds_of(std::process::id())
}

fn cpu_seconds_of(process: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let after_name = stat.rsplit_once(") ").context("no process name")?.1;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// `name` is `VmRSS` for the present resident memory, or `VmHWM` for its peak.
pub fn memory_bytes(process: &Process, name: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
    Ok(kibibytes.context("no such figure")?.parse::<u64>()? * 1024)
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Of each number in these objects of one shape.
pub fn medians(runs: &[Value]) -> Value {
    let of_member = |name: &String| {
        let members: Vec<_> = runs.iter().map(|run| run[name].clone()).collect();
        (name.clone(), medians(&members))
    };
    match runs[0].as_object() {
        Some(first) => Value::Object(first.keys().map(of_member).collect()),
        None => median(runs.iter().filter_map(Value::as_f64)).into(),
    }
}
