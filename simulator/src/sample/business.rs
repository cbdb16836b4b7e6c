//! The statements of the sample's business transactions.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const VENDORS: u32 = 40;
const MATERIALS: u32 = 60;
const INITIAL_ORDERS: u32 = 50;
/// An order is archived when this many newer ones exist.
const KEPT_ORDERS: u32 = 200;
const TODAY: &str = "TO_NVARCHAR(CURRENT_DATE, 'YYYYMMDD')";

const FAMILIES: [&str; 8] =
    ["Müller", "Lindqvist", "Dubois", "Kowalski", "Okafor", "García", "Tanaka", "Novák"];
const TRADES: [&str; 5] = ["Metallbau", "Logistics", "Components", "Chemie", "Packaging"];
const PLACES: [(&str, &str, &str); 6] = [
    ("DE", "Düsseldorf", "40210"),
    ("DE", "Leipzig", "04109"),
    ("FR", "Lyon", "69002"),
    ("PL", "Łódź", "90-001"),
    ("US", "Portland", "97204"),
    ("JP", "横浜", "220-0011"),
];
const STREETS: [&str; 4] = ["Hafenstraße", "Mill Road", "Rue Verte", "Am Kanal"];
const GOODS: [&str; 6] =
    ["Ball bearing", "Gear pump", "Hex bolt M8", "Valve", "Gasket", "Drive belt"];
pub const CLERKS: [&str; 4] = ["MWEBER", "JSMITH", "ADUBOIS", "KSATO"];

pub struct Business(StdRng);

fn vendor_key(vendor: u32) -> String {
    format!("'100', '{:010}'", 100_000 + vendor)
}

fn of_vendor(vendor: u32) -> String {
    format!("(MANDT, LIFNR) = ({})", vendor_key(vendor))
}

fn of_order(order: u32) -> String {
    format!("MANDT = '100' AND VBELN = '{order:010}'")
}

fn total(order: u32) -> String {
    let order = of_order(order);
    format!(
        "UPDATE VBAK SET NETWR = (SELECT IFNULL(SUM(NETWR), 0) FROM VBAP WHERE {order}) WHERE {order}"
    )
}

impl Business {
    pub fn new() -> Self {
        Self(StdRng::seed_from_u64(1972))
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.0.random_range(0..limit)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    pub fn initial_data(mut self) -> Vec<String> {
        let mut statements = Vec::new();
        for vendor in 0..VENDORS {
            statements.extend([self.vendor(vendor), self.bank_account(vendor)]);
        }
        statements.extend((0..MATERIALS).map(|material| self.material(material)));
        statements.extend((1..=INITIAL_ORDERS).flat_map(|order| self.order(order)));
        statements
    }

    /// One transaction. `last_order` is the highest order number so far.
    pub fn transaction(&mut self, last_order: u32) -> Vec<String> {
        let vendor = self.below(VENDORS);
        let own = of_vendor(vendor);
        let recent = last_order.saturating_sub(self.below(20));
        match self.below(11) {
            0..4 => {
                let old = last_order.saturating_sub(KEPT_ORDERS);
                let archive = ["VBAP", "VBAK"].map(|table| {
                    format!("DELETE FROM {table} WHERE MANDT = '100' AND VBELN <= '{old:010}'")
                });
                [self.order(last_order + 1), archive.into()].concat()
            }
            4 => {
                let items = of_order(recent);
                let change = "KWMENG = KWMENG + 1, NETWR = NETWR + NETPR";
                vec![format!("UPDATE VBAP SET {change} WHERE {items}"), total(recent)]
            }
            5 => {
                let item = format!("{} AND POSNR = '000020'", of_order(recent));
                vec![format!("DELETE FROM VBAP WHERE {item}"), total(recent)]
            }
            6 => vec![format!("UPDATE LFA1 SET STRAS = '{}' WHERE {own}", self.street())],
            7 => vec![format!("UPDATE LFBK SET BANKN = '{}' WHERE {own}", self.account_number())],
            8 => vec![format!("DELETE FROM LFBK WHERE {own}"), self.bank_account(vendor)],
            9 => vec![format!(
                "UPDATE PROJ SET VERNA = '{}' WHERE MANDT = '100' AND PSPNR = '{:08}'",
                self.pick(&CLERKS),
                self.below(super::cds::PROJECTS)
            )],
            _ => vec![format!(
                "UPDATE MARA SET BRGEW = NTGEW + 0.{:03}, LAEDA = {TODAY} \
                 WHERE MANDT = '100' AND MATNR = '{:018}'",
                self.below(1000),
                1000 + self.below(MATERIALS)
            )],
        }
    }

    fn street(&mut self) -> String {
        format!("{} {}", self.pick(&STREETS), 1 + self.below(120))
    }

    fn account_number(&mut self) -> String {
        format!("{:010}", self.below(u32::MAX))
    }

    fn past_date(&mut self) -> String {
        format!("{}{:02}{:02}", 2015 + self.below(10), 1 + self.below(12), 1 + self.below(28))
    }

    fn vendor(&mut self, vendor: u32) -> String {
        let (country, city, postcode) = self.pick(&PLACES);
        let name = format!("{} {}", FAMILIES[vendor as usize % 8], TRADES[vendor as usize % 5]);
        let (key, street, date) = (vendor_key(vendor), self.street(), self.past_date());
        format!(
            "INSERT INTO LFA1 (MANDT, LIFNR, LAND1, NAME1, ORT01, PSTLZ, STRAS, ERDAT, ERNAM, KTOKK, TELF1) \
             VALUES ({key}, '{country}', '{name}', '{city}', '{postcode}', '{street}', '{date}', '{}', \
             'KRED', '555-01{vendor:02}')",
            self.pick(&CLERKS)
        )
    }

    fn bank_account(&mut self, vendor: u32) -> String {
        format!(
            "INSERT INTO LFBK (MANDT, LIFNR, BANKS, BANKL, BANKN, BVTYP, KOINH) \
             SELECT MANDT, LIFNR, LAND1, '{}', '{}', '0001', NAME1 FROM LFA1 WHERE {}",
            10_000_000 + self.below(80_000_000),
            self.account_number(),
            of_vendor(vendor)
        )
    }

    fn material(&mut self, material: u32) -> String {
        let grams = 50 + self.below(20_000);
        format!(
            "INSERT INTO MARA (MANDT, MATNR, ERSDA, ERNAM, MTART, MATKL, MEINS, BRGEW, NTGEW, GEWEI) \
             VALUES ('100', '{:018}', '{}', '{}', '{}', 'L00{}', 'ST', {grams} * 0.0011, {grams} * 0.001, 'KG')",
            1000 + material,
            self.past_date(),
            self.pick(&CLERKS),
            self.pick(&["FERT", "HAWA", "HALB"]),
            1 + self.below(4)
        )
    }

    fn order(&mut self, order: u32) -> Vec<String> {
        let mut statements = vec![format!(
            "INSERT INTO VBAK (MANDT, VBELN, ERDAT, ERZET, ERNAM, AUART, WAERK, VKORG, VTWEG, KUNNR) \
             VALUES ('100', '{order:010}', {TODAY}, TO_NVARCHAR(CURRENT_TIME, 'HH24MISS'), '{}', 'TA', \
             'EUR', '1010', '10', '{:010}')",
            self.pick(&CLERKS),
            200_000 + self.below(30)
        )];
        for item in 1..=1 + self.below(4) {
            let (material, quantity) = (self.below(MATERIALS), 1 + self.below(50));
            let price = format!("{}.{:02}", 3 + material * 7, material * 35 % 100);
            statements.push(format!(
                "INSERT INTO VBAP (MANDT, VBELN, POSNR, MATNR, ARKTX, NETWR, WAERK, KWMENG, VRKME, WERKS, NETPR) \
                 VALUES ('100', '{order:010}', '{:06}', '{:018}', '{}', {quantity} * {price}, 'EUR', \
                 {quantity}, 'ST', '1010', {price})",
                item * 10,
                1000 + material,
                GOODS[material as usize % GOODS.len()]
            ));
        }
        statements.push(total(order));
        statements
    }
}
