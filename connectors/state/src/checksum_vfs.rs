//! A SQLite VFS that keeps a checksum in each page of the database file.
//!
//! SQLite trusts its pages: after one flipped bit in an index, a lookup just misses. With this
//! VFS the read fails, at no cost for the pages that are never read.

#![expect(unsafe_code, reason = "rusqlite has no safe way to register a VFS")]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, ffi};
use twox_hash::XxHash3_64;

const VFS_NAME: &CStr = c"spile-checksum";
const CHECKSUM_BYTES: usize = 8;
/// A shorter read is of the file's header, which SQLite reads again as part of page 1.
const MIN_PAGE_BYTES: usize = 512;

type OpenFunction = unsafe extern "C" fn(
    *mut ffi::sqlite3_vfs,
    *const c_char,
    *mut ffi::sqlite3_file,
    c_int,
    *mut c_int,
) -> c_int;

static DEFAULT_OPEN: OnceLock<OpenFunction> = OnceLock::new();

/// The methods of an open file. `checked` comes first, so a pointer to it points to the whole.
#[repr(C)]
struct FileMethods {
    checked: ffi::sqlite3_io_methods,
    default: ffi::sqlite3_io_methods,
}

/// Opens or creates the database at `path`. Reading a page without a valid checksum fails.
pub fn open_connection(path: &Path) -> rusqlite::Result<Connection> {
    DEFAULT_OPEN.get_or_init(register_vfs);
    let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), VFS_NAME)?;
    let mut reserved_bytes = CHECKSUM_BYTES as c_int;
    // SAFETY: the connection is open, and this operation takes a pointer to an int.
    unsafe {
        ffi::sqlite3_file_control(
            connection.handle(),
            c"main".as_ptr(),
            ffi::SQLITE_FCNTL_RESERVE_BYTES,
            (&raw mut reserved_bytes).cast(),
        );
    }
    Ok(connection)
}

/// Registers a copy of the default VFS with another `xOpen`, and returns the default `xOpen`.
fn register_vfs() -> OpenFunction {
    // SAFETY: SQLite always has a default VFS, and the leaked copy lives for ever.
    unsafe {
        let default = *ffi::sqlite3_vfs_find(std::ptr::null());
        let vfs = ffi::sqlite3_vfs { zName: VFS_NAME.as_ptr(), xOpen: Some(open_file), ..default };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
        default.xOpen.expect("a VFS can open files")
    }
}

unsafe extern "C" fn open_file(
    vfs: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    output_flags: *mut c_int,
) -> c_int {
    /// By the address of the default methods.
    static METHODS: Mutex<BTreeMap<usize, &FileMethods>> = Mutex::new(BTreeMap::new());
    // SAFETY: the arguments are SQLite's own, and an open file has methods.
    unsafe {
        let code = DEFAULT_OPEN.wait()(vfs, name, file, flags, output_flags);
        if code != ffi::SQLITE_OK || flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
            return code;
        }
        let default = *(*file).pMethods;
        // Version 1 has no memory mapping, which would bypass `xRead`.
        let checked = ffi::sqlite3_io_methods {
            iVersion: 1,
            xRead: Some(read_page),
            xWrite: Some(write_page),
            xDeviceCharacteristics: Some(get_device_characteristics),
            ..default
        };
        let methods: &FileMethods = METHODS
            .lock()
            .entry((*file).pMethods.addr())
            .or_insert_with(|| Box::leak(Box::new(FileMethods { checked, default })));
        (*file).pMethods = std::ptr::from_ref(methods).cast();
        code
    }
}

/// # Safety
/// `file` must be a main database that [`open_file`] has opened.
unsafe fn get_default_methods(file: *mut ffi::sqlite3_file) -> &'static ffi::sqlite3_io_methods {
    // SAFETY: `open_file` has set the pointer to a leaked `FileMethods`.
    unsafe { &(*(*file).pMethods.cast::<FileMethods>()).default }
}

/// Without this capability SQLite reads overflow pages whole too, so that they can be checked.
unsafe extern "C" fn get_device_characteristics(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: the argument is SQLite's own.
    unsafe {
        let get = get_default_methods(file).xDeviceCharacteristics.expect("a file has a device");
        get(file) & !ffi::SQLITE_IOCAP_SUBPAGE_READ
    }
}

/// The seed makes a page at a wrong `offset` invalid too.
fn compute_checksum(page: &[u8], offset: i64) -> [u8; CHECKSUM_BYTES] {
    XxHash3_64::oneshot_with_seed(offset as u64, &page[..page.len() - CHECKSUM_BYTES]).to_le_bytes()
}

unsafe extern "C" fn read_page(
    file: *mut ffi::sqlite3_file,
    buffer: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the arguments are SQLite's own, and a successful read fills `buffer`.
    let page = unsafe {
        let read = get_default_methods(file).xRead.expect("a file can be read");
        let code = read(file, buffer, length, offset);
        if code != ffi::SQLITE_OK || (length as usize) < MIN_PAGE_BYTES {
            return code;
        }
        std::slice::from_raw_parts(buffer.cast::<u8>(), length as usize)
    };
    // SQLite never writes some free pages. It refuses a zeroed page that is in use by itself.
    if page.ends_with(&compute_checksum(page, offset)) || page.iter().all(|byte| *byte == 0) {
        return ffi::SQLITE_OK;
    }
    ffi::SQLITE_IOERR_DATA
}

unsafe extern "C" fn write_page(
    file: *mut ffi::sqlite3_file,
    buffer: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the arguments are SQLite's own, and `page` has `length` bytes like `buffer`.
    unsafe {
        let mut page = std::slice::from_raw_parts(buffer.cast::<u8>(), length as usize).to_vec();
        if page.len() >= MIN_PAGE_BYTES {
            let checksum = compute_checksum(&page, offset);
            page[length as usize - CHECKSUM_BYTES..].copy_from_slice(&checksum);
        }
        let write = get_default_methods(file).xWrite.expect("a file can be written");
        write(file, page.as_ptr().cast(), length, offset)
    }
}
