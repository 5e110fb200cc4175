//! Reads the reflection data in a 64-bit, position-independent Go executable.
//!
//! OpenAPI does not say which fields are pointers, which are `omitempty`, or how they are numbered in protobuf.
//! The struct definitions that the Go runtime carries for `reflect` say all three.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use object::{Object, ObjectSection};

// Offsets in a type descriptor. What follows the common part depends on the kind.
const FLAGS: u64 = 20;
const KIND: u64 = 23;
const NAME: u64 = 40;
const ELEMENT: u64 = 48;
const MAP_VALUE: u64 = 56;
const STRUCT_FIELDS: u64 = 56;
const STRUCT_FIELD_COUNT: u64 = 64;
const STRUCT_PACKAGE: u64 = 80;
const FIELD_SIZE: u64 = 24;

const FLAG_HAS_PACKAGE: u8 = 1;
const FLAG_NAMED: u8 = 4;
const NAME_HAS_TAG: u8 = 2;
const KIND_POINTER: u8 = 22;
const KIND_STRUCT: u8 = 25;

/// The address of a type descriptor.
#[derive(Clone, Copy)]
pub struct GoType(u64);

pub enum Kind {
    /// A basic type, by the name that the tables give it.
    Basic(&'static str),
    Pointer(GoType),
    Slice {
        element: GoType,
        named: bool,
    },
    Map(GoType),
    Struct,
}

pub struct StructField {
    pub name: String,
    pub ty: GoType,
    tags: String,
}

impl StructField {
    /// The comma-separated parts of the struct tag `key`.
    pub fn tag(&self, key: &str) -> Vec<&str> {
        let value = self.tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
        value.map(|value| value.split(',').collect()).unwrap_or_default()
    }
}

pub struct Binary<'a> {
    /// The section that holds the type descriptors, and its address.
    types: &'a [u8],
    base: u64,
    /// What the loader would write at each address that holds a pointer.
    pointers: HashMap<u64, u64>,
    structs: HashMap<String, GoType>,
}

impl<'a> Binary<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = object::File::parse(bytes).context("kube-apiserver is not an ELF executable")?;
        let section = |name| {
            file.section_by_name(name).with_context(|| format!("no section {name}; use conda-forge's kube-apiserver"))
        };
        let types = section(".data.rel.ro")?;
        let words = section(".rela")?.data()?.as_chunks::<8>().0;
        let pointers = words.as_chunks::<3>().0.iter().map(|entry| entry.map(u64::from_le_bytes));
        let pointers = pointers.map(|[address, _, target]| (address, target)).collect();
        let mut binary = Self { types: types.data()?, base: types.address(), pointers, structs: HashMap::new() };

        // The index lists only unnamed types, so named structs are found through the pointers to them.
        for offset in section(".data.rel.ro.typelink")?.data()?.as_chunks::<4>().0 {
            let listed = binary.base + u64::from(u32::from_le_bytes(*offset));
            if binary.kind_code(listed)? == KIND_POINTER {
                let target = binary.pointer(listed + ELEMENT)?;
                if binary.kind_code(target)? == KIND_STRUCT && binary.flags(target)? & FLAG_HAS_PACKAGE != 0 {
                    binary.structs.insert(binary.struct_name(GoType(target))?, GoType(target));
                }
            }
        }
        Ok(binary)
    }

    pub fn find_struct(&self, openapi_name: &str) -> Result<GoType> {
        self.structs.get(openapi_name).copied().with_context(|| format!("the binary has no type {openapi_name}"))
    }

    /// The name that OpenAPI gives a struct: `k8s.io/api/core/v1.Pod` is `io.k8s.api.core.v1.Pod`.
    pub fn struct_name(&self, GoType(at): GoType) -> Result<String> {
        let (package, name) = (self.name_at(at + STRUCT_PACKAGE)?, self.display_name(GoType(at))?);
        let mut folders = package.split('/');
        let domain = folders.next().unwrap_or_default().rsplit('.');
        Ok(domain.chain(folders).chain(name.rsplit('.').next()).collect::<Vec<_>>().join("."))
    }

    /// How Go prints a type, such as `[]v1.Capability`, without any pointer before it.
    pub fn display_name(&self, GoType(at): GoType) -> Result<String> {
        Ok(self.name_at(at + NAME)?.trim_start_matches('*').to_owned())
    }

    fn name_at(&self, at: u64) -> Result<String> {
        let offset = u32::from_le_bytes(self.read(at)?);
        Ok(self.text(self.base + u64::from(offset) + 1)?.0)
    }

    pub fn kind(&self, GoType(at): GoType) -> Result<Kind> {
        let linked = |offset| self.pointer(at + offset).map(GoType);
        Ok(match self.kind_code(at)? {
            1 => Kind::Basic("bool"),
            5 => Kind::Basic("int32"),
            6 => Kind::Basic("int64"),
            8 => Kind::Basic("byte"),
            14 => Kind::Basic("double"),
            21 => Kind::Map(linked(MAP_VALUE)?),
            KIND_POINTER => Kind::Pointer(linked(ELEMENT)?),
            23 => Kind::Slice { element: linked(ELEMENT)?, named: self.flags(at)? & FLAG_NAMED != 0 },
            24 => Kind::Basic("string"),
            KIND_STRUCT => Kind::Struct,
            other => bail!("Go kind {other} is new to the API types"),
        })
    }

    pub fn fields(&self, GoType(at): GoType) -> Result<Vec<StructField>> {
        let field = |index| {
            let field = self.pointer(at + STRUCT_FIELDS)? + index * FIELD_SIZE;
            let name_at = self.pointer(field)?;
            let [flags] = self.read(name_at)?;
            let (name, end) = self.text(name_at + 1)?;
            let tags = if flags & NAME_HAS_TAG == 0 { String::new() } else { self.text(end)?.0 };
            Ok(StructField { name, ty: GoType(self.pointer(field + 8)?), tags })
        };
        (0..u64::from_le_bytes(self.read(at + STRUCT_FIELD_COUNT)?)).map(field).collect()
    }

    fn kind_code(&self, at: u64) -> Result<u8> {
        self.read(at + KIND).map(|[kind]| kind & 0x1f)
    }

    fn flags(&self, at: u64) -> Result<u8> {
        self.read(at + FLAGS).map(|[flags]| flags)
    }

    fn pointer(&self, at: u64) -> Result<u64> {
        self.pointers.get(&at).copied().with_context(|| format!("no pointer at {at:#x}"))
    }

    /// A string with a varint length before it, and the address after it.
    fn text(&self, mut at: u64) -> Result<(String, u64)> {
        let mut length = 0;
        for shift in [0, 7, 14] {
            let [byte] = self.read(at)?;
            at += 1;
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok((String::from_utf8_lossy(self.bytes(at, length)?).into_owned(), at + length as u64))
    }

    fn read<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        Ok(self.bytes(at, N)?.try_into()?)
    }

    fn bytes(&self, at: u64, length: usize) -> Result<&'a [u8]> {
        let rest = at.checked_sub(self.base).and_then(|start| self.types.get(start as usize..));
        rest.and_then(|rest| rest.get(..length)).with_context(|| format!("{at:#x} is outside the type data"))
    }
}
