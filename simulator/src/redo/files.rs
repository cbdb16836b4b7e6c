//! The files of the log: a ring of segments, and a backup of each one that is closed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{LogOptions, SLOT};

pub const VOLUME: i64 = 3;
const SEGMENTS: usize = 3;

pub struct Backup {
    pub id: i64,
    pub first: i64,
    pub last: i64,
    /// As the catalog shows it.
    pub path: PathBuf,
    pub file: PathBuf,
}

pub struct Segments {
    files: Vec<File>,
    /// How many have been closed.
    closed: usize,
    /// The open one's first position.
    pub first: i64,
    history: String,
    scrambled: bool,
}

pub fn segment_path(directory: &Path, number: usize) -> PathBuf {
    directory.join(format!("online/logsegment_000_{number:08}.dat"))
}

/// Stands for encryption. It is its own reverse.
fn scramble(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().zip((0..=255).cycle()).map(|(byte, pad): (&u8, u8)| byte ^ pad).collect()
}

fn block(fields: &[(&str, &str)], start: &[u8], bytes: usize) -> Vec<u8> {
    let field = |(tag, value): &(&str, &str)| {
        [format!("[{tag}]").as_bytes(), &(value.len() as u32).to_le_bytes(), value.as_bytes()]
            .concat()
    };
    let mut block: Vec<u8> = start.iter().copied().chain(fields.iter().flat_map(field)).collect();
    block.resize(bytes, 0);
    block
}

impl Segments {
    /// It removes the log of an earlier simulator.
    pub fn create(options: &LogOptions, first: i64) -> io::Result<Self> {
        let directory = &options.directory;
        for folder in ["online", "backup", "backint"].map(|name| directory.join(name)) {
            fs::create_dir_all(&folder)?;
            let old = folder
                .read_dir()?
                .flatten()
                .filter(|file| file.file_name().to_string_lossy().starts_with("log_backup_"));
            old.into_iter().try_for_each(|file| fs::remove_file(file.path()))?;
        }
        fs::write(directory.join("online/logsegment_000_directory.dat"), [0; 128])?;
        fs::write(directory.join("backup/log_backup_0_0_0_0.1"), "the backup catalog")?;
        if options.backint {
            fs::write(
                directory.join("backint.cfg"),
                format!("store={}\n", directory.join("backint").display()),
            )?;
            fs::write(directory.join("hdbbackint"), include_str!("hdbbackint.sh"))?;
            fs::set_permissions(directory.join("hdbbackint"), fs::Permissions::from_mode(0o755))?;
        }
        let open = |number| {
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(segment_path(directory, number))
        };
        let files = (0..SEGMENTS).map(open).collect::<io::Result<_>>()?;
        Ok(Self {
            files,
            closed: 0,
            first,
            history: format!("{:032x}", rand::random::<u128>()),
            scrambled: options.encrypted_log,
        })
    }

    /// A reused segment keeps what lies behind the write.
    pub fn write(&self, position: i64, buffer: &[u8]) -> io::Result<()> {
        let scrambled = self.scrambled.then(|| scramble(buffer));
        self.files[self.closed % SEGMENTS].write_all_at(
            scrambled.as_deref().unwrap_or(buffer),
            (position - self.first) as u64 * SLOT as u64,
        )
    }

    pub fn rotate(&mut self, options: &LogOptions, last: i64) -> io::Result<Backup> {
        let (first, id) =
            (std::mem::replace(&mut self.first, last), 1_800_000_000_000 + self.closed as i64);
        let mut log = vec![0; (last - first) as usize * SLOT];
        self.files[self.closed % SEGMENTS].read_exact_at(&mut log, 0)?;
        self.closed += 1;
        if self.scrambled != (options.encrypted_backups || options.compressed_backups) {
            log = scramble(&log);
        }
        let header = [
            ("MAGIC", "HANABackup - designed by SAP in Berlin"),
            ("DBID", &self.history),
            ("BACKUPID", &id.to_string()),
        ];
        let trailer = [
            (
                "ENCRYPTION_ALGO",
                if options.encrypted_backups { "[AES-256-CBC]" } else { "[CLEARTEXT]" },
            ),
            ("COMPRESSION_ALGO", if options.compressed_backups { "[lz4]" } else { "[none]" }),
        ];
        let content = [
            block(&header, &[[1].as_slice(), &[0; 15]].concat(), 4096),
            log,
            block(&trailer, &[], 8192),
        ]
        .concat();
        let (name, folder) = (
            format!("log_backup_{VOLUME}_0_{first}_{last}"),
            options.directory.join(if options.backint { "backint" } else { "backup" }),
        );
        let (unfinished, file) =
            (folder.join(format!(".{name}.{id}")), folder.join(format!("{name}.{id}")));
        fs::write(&unfinished, content)?;
        fs::rename(unfinished, &file)?;
        let path = if options.backint {
            Path::new("/usr/sap/HXE/SYS/global/hdb/backint/DB HXE").join(name)
        } else {
            file.clone()
        };
        Ok(Backup { id, first, last, path, file })
    }
}
