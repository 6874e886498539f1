//! The actions of a recipe's steps. The names in these comments are fields of [`super::Step`].
//! After a step that succeeds, the reader goes on to the next one. After one that fails, it goes to
//! the step `otherwise`.

/// Ends the reading.
pub const END: u8 = 0;
/// Always fails, and so jumps to `otherwise`.
pub const JUMP: u8 = 1;
/// Notes that there is a context which cannot be read, and fails.
pub const MISS: u8 = 2;
/// Loads the object that the field at `offset` of `from` refers to into `to`, and fails for
/// null. Unless `value` is zero, the object must be of that class. If it is not, it has moved,
/// and the whole reading is given up.
pub const FIELD: u8 = 3;
/// Loads an element of the array in `from`, as [`FIELD`] loads a field. The element is `offset`
/// places after the reader's index.
pub const ELEMENT: u8 = 4;
/// Sets the index to `value`, wrapped to the length of the hash table in `from`.
pub const SEEK: u8 = 5;
/// Adds `value` to the index, and succeeds once the index is past the end of the array in
/// `from`.
pub const ADVANCE: u8 = 6;
/// Succeeds if the object in `from` is of the class `value`.
pub const IS_CLASS: u8 = 7;
/// Succeeds if the `size` bytes at `offset` of `from` equal `value`.
pub const EQUALS: u8 = 8;
/// Succeeds if `from` and `to` hold the same object.
pub const SAME: u8 = 9;
/// Puts the object in `from` into `to` as well.
pub const COPY: u8 = 10;
/// Outputs the string in `from`, whose array is in `to`. The lowest byte of `value` is the item's
/// slot, and the next is the number of its source.
pub const PUT_TEXT: u8 = 11;
/// Outputs the `size` bytes at `offset` of `from`, extended with zeroes to eight. `value` is as for
/// [`PUT_TEXT`].
pub const PUT_NUMBER: u8 = 12;
/// Loads the thread's object into `to`.
pub const THREAD: u8 = 13;
/// Begins a section of the recipe, which `value` identifies, and succeeds if the thread has no valid
/// memo of it. Otherwise it adds the memo to the output, and fails.
pub const IS_MEMO_STALE: u8 = 14;
/// Notes that the memo is valid only while the `size` bytes at `offset` of `from` stay as they
/// are.
pub const WATCH: u8 = 15;
/// Ends a section, and saves its output as the thread's memo.
pub const SAVE_MEMO: u8 = 16;
/// Keeps [`SAVE_MEMO`] from saving a valid memo of the current section.
pub const DISABLE_MEMO: u8 = 17;
/// Succeeds if the object in `from` is of the class `value` or of a subclass. HotSpot lists a class
/// at the same `offset` in its own `Klass` and in those of all its subclasses.
pub const IS_KIND_OF: u8 = 18;
/// Sets the reader's number to the `size` bytes at `offset` of `from`.
pub const LOAD_NUMBER: u8 = 19;
/// Succeeds if the `size` bytes at `offset` of `from` equal the reader's number.
pub const IS_NUMBER: u8 = 20;
/// Lets [`REPEAT`] jump `value` times. Such loops cannot be nested.
pub const BEGIN_LOOP: u8 = 21;
/// Fails, and so jumps back, until the loop has used up its rounds.
pub const REPEAT: u8 = 22;
/// Succeeds if the `size` bytes at `offset` of `from` have none of the bits of `value` set.
pub const LACKS_BITS: u8 = 23;
