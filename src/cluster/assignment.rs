//! Spreads tasks evenly over workers, moving as few as possible.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::configs::{Assignment, TaskId};

/// `workers` must not be empty.
pub fn assign(
    task_counts: &BTreeMap<String, usize>,
    workers: &BTreeSet<String>,
    previous: &Assignment,
) -> Assignment {
    let mut held: Vec<(&String, Vec<TaskId>)> =
        workers.iter().map(|worker| (worker, Vec::new())).collect();
    let mut homeless = Vec::new();
    for (connector, &count) in task_counts {
        for task in 0..count {
            let holder = previous.get(connector).and_then(|holders| holders.get(task));
            let home = held.iter_mut().find(|(worker, _)| Some(*worker) == holder);
            home.map_or(&mut homeless, |(_, tasks)| tasks).push(TaskId::new(connector, task));
        }
    }

    // The fullest workers get the odd tasks, since they can keep them.
    let total: usize = task_counts.values().sum();
    held.sort_by_key(|(_, tasks)| Reverse(tasks.len()));
    for (rank, (_, tasks)) in held.iter_mut().enumerate() {
        let share = total / workers.len() + usize::from(rank < total % workers.len());
        // Giving up each connector's last tasks spreads connectors too.
        tasks.sort_by_key(|id| id.task);
        homeless.extend(tasks.drain(share.min(tasks.len())..));
    }
    homeless.sort();
    for id in homeless {
        let (_, tasks) =
            held.iter_mut().min_by_key(|(_, tasks)| tasks.len()).expect("there is a worker");
        tasks.push(id);
    }

    let holders: BTreeMap<_, _> =
        held.iter().flat_map(|(worker, tasks)| tasks.iter().map(move |id| (id, *worker))).collect();
    let mut assignment = Assignment::new();
    for (id, worker) in holders {
        assignment.entry(id.connector.clone()).or_default().push(worker.clone());
    }
    assignment
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn holders(assignment: &Assignment) -> Vec<&String> {
        assignment.values().flatten().collect()
    }

    #[test]
    fn tasks_stay_even_and_move_only_to_a_joiner_or_from_a_leaver() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let counts: BTreeMap<_, _> = (0..random.random_range(1..6))
                .map(|n| (format!("c{n}"), random.random_range(1..9)))
                .collect();
            let mut workers = BTreeSet::from(["w0".to_owned()]);
            let mut before = assign(&counts, &workers, &Assignment::new());
            for _ in 0..12 {
                let changed = format!("w{}", random.random_range(1..6));
                if !workers.remove(&changed) {
                    workers.insert(changed.clone());
                }
                let after = assign(&counts, &workers, &before);
                let loads: Vec<_> = workers
                    .iter()
                    .map(|worker| holders(&after).iter().filter(|w| **w == worker).count())
                    .collect();
                assert_eq!(loads.iter().sum::<usize>(), counts.values().sum::<usize>());
                assert!(
                    loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1,
                    "{loads:?}"
                );
                for (from, to) in holders(&before).into_iter().zip(holders(&after)) {
                    assert!(
                        from == to || *from == changed || *to == changed,
                        "{from} to {to}, with {changed}"
                    );
                }
                assert_eq!(assign(&counts, &workers, &after), after);
                before = after;
            }
        }
    }
}
