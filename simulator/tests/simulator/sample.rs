//! The sample schema and its workload.

use spile_simulator::sample::{self, SCHEMA, TABLES, Workload};

use crate::scripts::await_blocked;
use crate::{rows, run, start};

#[test]
fn the_workload_outlasts_a_lock_and_keeps_orders_whole() {
    let simulator = start();
    sample::install(&simulator).unwrap();
    let keyed = "SELECT TABLE_NAME FROM SYS.CONSTRAINTS WHERE POSITION = 1 AND COLUMN_NAME = 'MANDT' ORDER BY 1";
    let keyed = rows(&simulator, keyed);
    assert!(TABLES.iter().all(|table| keyed.contains(table)), "{keyed}");
    let newest = format!("SELECT MAX(VBELN) FROM {SCHEMA}.VBAK");
    let installed = rows(&simulator, &newest);

    let mut holder = simulator.session();
    holder.set_autocommit(false);
    run(&mut holder, &[&format!("LOCK TABLE {SCHEMA}.VBAK IN EXCLUSIVE MODE")]);
    let workload = Workload::start(&simulator);
    await_blocked(&simulator, 1, || false);
    drop(holder);
    while rows(&simulator, &newest) == installed {
        std::thread::yield_now();
    }
    assert!(workload.stop().unwrap() > 0);

    let unbalanced = format!(
        "SELECT VBELN FROM {SCHEMA}.VBAK k \
         WHERE NETWR <> (SELECT IFNULL(SUM(NETWR), 0) FROM {SCHEMA}.VBAP WHERE VBELN = k.VBELN)"
    );
    assert_eq!(rows(&simulator, &unbalanced), "nothing");
}
