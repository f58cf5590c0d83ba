//! The length of each of a kernel's buffers. The driver sees only pointers into a pool, but CubeCL passes the lengths too,
//! in elements. annotate.c appends the C++ that says where they are, and how large an element is.

use crate::launch::Argument;

const MARK: &str = "// C++ ";

enum Parameter {
    Value,
    Buffer { element_size: Option<usize>, is_writable: bool },
}

pub struct Signature {
    parameters: Vec<Parameter>,
    /// The `u32`s of `static_meta`, which ends the last parameter and begins with the lengths.
    meta_len: usize,
}

impl Signature {
    pub fn new(ptx: &str) -> Option<Self> {
        let source = ptx.lines().filter_map(|line| line.strip_prefix(MARK)).collect::<Vec<_>>().join("\n");
        let line = source.lines().find(|line| line.contains("__global__"))?;
        let (_, list) = line[..line.rfind(')')?].rsplit_once('(')?;
        let meta_len = between(&source, "uint32_t static_meta[", "]").map_or(Some(0), |len| len.parse().ok())?;
        // CubeCL declares a buffer constant even if atomics update it.
        let list = if ptx.contains("atom.") { list.replace("const", "") } else { list.into() };
        Some(Self { parameters: list.split(',').map(parameter).collect::<Option<_>>()?, meta_len })
    }

    /// `values` has each parameter's bytes.
    pub fn arguments(&self, values: &[&[u8]]) -> Vec<Argument> {
        let info = values.last().copied().unwrap_or_default();
        let (lengths, _) = info[info.len() - 4 * self.meta_len..].as_chunks::<4>();
        let argument = |(nth, (parameter, &bytes)): (usize, (&Parameter, &&[u8]))| match *parameter {
            Parameter::Value => Argument::Value(bytes.into()),
            Parameter::Buffer { element_size, is_writable } => Argument::Buffer {
                address: u64::from_le_bytes(bytes.try_into().expect("a pointer has 8 bytes")),
                len: element_size.map(|size| size * u32::from_le_bytes(lengths[nth]) as usize),
                is_writable,
            },
        };
        self.parameters.iter().zip(values).enumerate().map(argument).collect()
    }
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// As `float_4 const* const __restrict__ v5`.
fn parameter(text: &str) -> Option<Parameter> {
    let Some((pointee, name)) = text.split_once('*') else { return Some(Parameter::Value) };
    // Shapes and strides come in one more buffer, whose length isn't passed.
    let element_size =
        if name.contains("dynamic_meta") { None } else { Some(size_of(pointee.split_whitespace().next()?)?) };
    Some(Parameter::Buffer { element_size, is_writable: !pointee.contains("const") })
}

fn size_of(kind: &str) -> Option<usize> {
    match kind {
        "bool" | "int8_t" | "uint8_t" => Some(1),
        "__nv_bfloat16" | "__half" | "int16_t" | "uint16_t" => Some(2),
        "float" | "int32_t" | "uint32_t" => Some(4),
        "double" | "int64_t" | "uint64_t" => Some(8),
        vector => {
            let (scalar, lanes) = vector.rsplit_once('_')?;
            Some(size_of(scalar)? * lanes.parse::<usize>().ok()?)
        }
    }
}
