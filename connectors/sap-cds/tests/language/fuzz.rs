//! The fuzz target: no source makes the parser or the check panic or hang.
//!
//! `SPILE_FUZZ_RUNS` and `SPILE_FUZZ_SEED` make it longer, or different.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use spile_sap_cds::language::{Catalog, Delta};

use crate::{cases, report, tables};

const ODD: [&str; 12] =
    ["'", "\\", "/*", "/", "$", "_/", "\r", "\0", "ß", "😀", "\u{feff}", "99999999999"];

#[test]
fn mutated_sources_get_a_verdict() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (runs, seed): (u64, _) =
        (setting("SPILE_FUZZ_RUNS", 10_000), setting("SPILE_FUZZ_SEED", 1));
    let sources: Vec<_> = cases().map(|(_, sources, _)| sources).collect();
    let pieces =
        |source| str::split_inclusive(source, |c: char| !c.is_alphanumeric()).collect::<Vec<_>>();
    let seeds: Vec<_> = sources.iter().map(|source| pieces(source)).collect();
    let words = [seeds.concat(), ODD.repeat(10)].concat();
    let (mut random, mut accepted) = (StdRng::seed_from_u64(seed), 0);
    for run in 0..runs {
        let mut mutant = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=mutant.len());
            let end = mutant.len().min(start + random.random_range(0..3));
            let from = random.random_range(0..words.len() - 8);
            let length = *[0, 1, 1, 8].choose(&mut random).unwrap();
            mutant.splice(start..end, words[from..from + length].iter().copied());
        }
        let (mutant, catalog) =
            (mutant.concat(), if run % 2 == 0 { tables() } else { Catalog::new() });
        let report = std::panic::catch_unwind(|| report(mutant.split("\n+++\n"), catalog))
            .unwrap_or_else(|_| panic!("on this source:\n{mutant}"));
        assert!(report.problems.iter().all(|problem| !problem.remedy.is_empty()), "{mutant}");
        if report.delivers_deltas() {
            accepted += 1;
            let has_main =
                !matches!(&report.delta, Delta::Mappings(all) if !all.iter().any(|one| one.main));
            assert!(has_main && report.delta != Delta::None && !report.key.is_empty(), "{mutant}");
        }
    }
    assert!(accepted > runs / 100, "only {accepted} mutants reach the end of the check");
}
