//! Groups a connector's tables into tasks. A table that moves must rebuild its row store.

use std::collections::BTreeSet;

use spile_api::TableId;

/// Keeps each table in its task of `previous`, unless the task count changes or a task is empty.
pub fn group_tables(
    tables: Vec<TableId>,
    max_tasks: usize,
    previous: &[Vec<TableId>],
) -> Vec<Vec<TableId>> {
    let task_count = max_tasks.min(tables.len());
    let min_size = if task_count == previous.len() { 1 } else { tables.len() / task_count.max(1) };
    let mut unassigned: BTreeSet<_> = tables.into_iter().collect();
    let mut tasks = vec![Vec::new(); task_count];
    for (task, previous_tables) in tasks.iter_mut().zip(previous) {
        task.extend(previous_tables.iter().filter_map(|table| unassigned.take(table)));
    }
    for table in unassigned {
        tasks.iter_mut().min_by_key(|task| task.len()).expect("a table has a task").push(table);
    }
    for index in 0..task_count {
        while tasks[index].len() < min_size {
            let largest = tasks.iter_mut().max_by_key(|task| task.len());
            let table = largest.and_then(Vec::pop).expect("another task is above the minimum");
            tasks[index].push(table);
        }
    }
    tasks.iter_mut().for_each(|task| task.sort());
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_tables(names: &str) -> Vec<TableId> {
        names.chars().map(|name| TableId::new("S", name.to_string())).collect()
    }

    #[test]
    fn a_table_moves_only_if_the_task_count_changes_or_a_task_is_empty() {
        for (previous, tables, max_tasks, expected) in [
            ("", "BCDE", 2, "BD CE"),
            ("BD CE", "ABCDE", 2, "ABD CE"),
            ("BDF CEG", "BDFG", 2, "BDF G"),
            ("B C", "ABC", 8, "B C A"),
            ("BD CE", "BD", 2, "B D"),
            ("ACE BDF", "ABCDEF", 3, "AC BD EF"),
            ("AD BE CF", "ABCDEF", 2, "ACD BEF"),
            ("A", "", 2, ""),
        ] {
            let parse_tasks = |text: &str| text.split_whitespace().map(parse_tables).collect();
            let (previous, expected): (Vec<_>, Vec<_>) =
                (parse_tasks(previous), parse_tasks(expected));
            assert_eq!(group_tables(parse_tables(tables), max_tasks, &previous), expected);
        }
    }
}
