//! Packs a binary with its manual, and proves that the archive works outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::peers::root;
use crate::process::output;

/// As git's path patterns, so that nothing untracked, such as a local secret, is packed.
const BESIDE_THE_BINARY: [&str; 7] =
    ["README.md", "CHANGELOG.md", "LICENSE", "docs", "ops", "schemas", "connectors/*/example.json"];

/// Returns the archive, which lies in `destination` beside its checksum.
pub fn pack(binary: &Path, destination: &Path) -> Result<PathBuf> {
    let (architecture, system) = (std::env::consts::ARCH, std::env::consts::OS);
    let name = format!("spile-{}-{architecture}-{system}", env!("CARGO_PKG_VERSION"));
    let (staged, unpacked) = (TempDir::new()?, TempDir::new()?);
    let mut git = Command::new("git");
    let tracked = output(git.args(["ls-files", "-z"]).args(BESIDE_THE_BINARY).current_dir(root()))?;
    let files = tracked.split_terminator('\0').map(|file| (root().join(file), file));
    for (source, file) in files.chain([(binary.into(), "spile")]) {
        let copy = staged.path().join(&name).join(file);
        std::fs::create_dir_all(copy.parent().context("A packed file has a folder")?)?;
        std::fs::copy(&source, copy)
            .with_context(|| format!("Cannot copy {}", source.display()))?;
    }

    let file = format!("{name}.tar.gz");
    let (candidate, archive) = (staged.path().join(&file), destination.join(&file));
    let mut tar = Command::new("tar");
    output(tar.args(["--owner=0", "--group=0", "-czf", &file, &name]).current_dir(&staged))?;
    output(Command::new("tar").arg("-xzf").arg(&candidate).current_dir(&unpacked))?;
    let mut demo = Command::new(unpacked.path().join(&name).join("spile"));
    output(
        demo.args(["demo", "--listen", "127.0.0.1:0", "--seconds", "2"]).current_dir(&unpacked),
    )?;

    std::fs::create_dir_all(destination)?;
    std::fs::copy(candidate, &archive)?;
    let checksum = output(Command::new("sha256sum").arg(&file).current_dir(destination))?;
    std::fs::write(destination.join(format!("{file}.sha256")), checksum)?;
    Ok(archive)
}
