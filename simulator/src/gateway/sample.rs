//! The entity set of `spile sim --odata`.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Set;
use super::{Gateway, row};

const SET: &str = "FactsOfZSALESITEM";
const PROPERTIES: &str = "SalesOrder String(10), Item String(6), Material String(40), \
    Quantity Decimal(13,3), NetAmount Decimal(15,2), Currency String(5), DeliveryDate Date";
const ITEMS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(500);

fn change(set: &mut Set, item: u32, quantity: u32) {
    let values = [
        format!("{:010}", 4711 + item / 4),
        format!("{:06}", (item % 4 + 1) * 10),
        format!("PUMP-{}", 100 + item % 17),
        format!("{quantity}.000"),
        format!("{}.50", quantity * 129),
        "EUR".into(),
        format!("2026-03-{:02}", item % 28 + 1),
    ];
    let row = row(&values.each_ref().map(String::as_str));
    if quantity == 0 { set.delete(&row[..2].into()) } else { set.write(row) }
}

impl Gateway {
    /// Sales order items. A workload changes them for as long as the Gateway runs.
    pub fn install_sample(&self, workload: bool) {
        self.define(SET, 2, PROPERTIES);
        (0..ITEMS).for_each(|item| change(&mut self.set(SET), item, item % 9 + 1));
        if !workload {
            return;
        }
        let service = Arc::downgrade(&self.service);
        std::thread::spawn(move || {
            while let Some(service) = service.upgrade() {
                if let Some(set) = service.lock().sets.get_mut(SET) {
                    change(set, rand::random_range(0..ITEMS), rand::random_range(0..10));
                }
                std::thread::sleep(PAUSE);
            }
        });
    }
}
