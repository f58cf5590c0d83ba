//! Named arrays and one JSON description, in a safetensors file with a version and a checksum.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Array, Arrays};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::error::Error;
use std::io::Read;
use std::path::Path;
use surefoot_core::files;
use xxhash_rust::xxh3::Xxh3Default;

/// A kind of file, and the newest version of it.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

/// The only metadata entry: several would be written in a random order.
const KEY: &str = "surefoot";

#[derive(Serialize, serde::Deserialize)]
struct Envelope<T> {
    format: String,
    version: u32,
    checksum: String,
    #[serde(flatten)]
    description: T,
}

fn checksum(description: &serde_json::Value, arrays: &Arrays) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(description.to_string().as_bytes());
    arrays.values().for_each(|array| hasher.update(bytemuck::cast_slice(&array.values)));
    format!("{:016x}", hasher.digest())
}

impl Format {
    /// NaN and infinity are never written: they fail as [`Code::Diverged`].
    pub fn write(self, path: &Path, description: &impl Serialize, arrays: &Arrays) -> Result<()> {
        if let Some((name, _)) =
            arrays.iter().find(|(_, array)| !array.values.iter().fold(true, |finite, value| finite & value.is_finite()))
        {
            return Err(Diagnostic::error(Code::Diverged, "the weights are not finite")
                .note(format!("{name} has overflowed"))
                .into());
        }
        let attempt = || -> std::result::Result<(), Box<dyn Error>> {
            // Through text, so that the checksum covers the numbers as they will be read.
            let description: serde_json::Value = serde_json::from_str(&serde_json::to_string(description)?)?;
            let envelope = Envelope {
                format: self.name.into(),
                version: self.version,
                checksum: checksum(&description, arrays),
                description,
            };
            let views = arrays.iter().map(|(name, array)| {
                Ok((name, TensorView::new(Dtype::F32, array.shape.clone(), bytemuck::cast_slice(&array.values))?))
            });
            let views = views.collect::<std::result::Result<Vec<_>, safetensors::SafeTensorError>>()?;
            Ok(files::write(
                path,
                safetensors::serialize(views, Some([(KEY.into(), serde_json::to_string(&envelope)?)].into()))?,
            )?)
        };
        Ok(attempt().map_err(|cause| Diagnostic::cannot_write(path, cause))?)
    }

    pub fn read<T: DeserializeOwned>(self, path: &Path) -> Result<(T, Arrays)> {
        let attempt = || -> std::result::Result<_, Box<dyn Error>> {
            let mut bytes = Vec::new();
            files::open(path)?.read_to_end(&mut bytes)?;
            let (_, header) = SafeTensors::read_metadata(&bytes)?;
            let text =
                header.metadata().as_ref().and_then(|metadata| metadata.get(KEY)).ok_or("Surefoot didn't write it")?;
            let envelope: Envelope<serde_json::Value> = serde_json::from_str(text)?;
            if envelope.format != self.name {
                return Err(format!("it is a {}", envelope.format).into());
            } else if envelope.version > self.version {
                return Err(format!("it has format version {}, which needs a newer Surefoot", envelope.version).into());
            }
            let array = |view: TensorView| Array {
                shape: view.shape().into(),
                values: bytemuck::pod_collect_to_vec(view.data()),
            };
            let tensors =
                SafeTensors::deserialize(&bytes)?.tensors().into_iter().filter(|(_, view)| view.dtype() == Dtype::F32);
            let arrays = tensors.map(|(name, view)| (name, array(view))).collect();
            if checksum(&envelope.description, &arrays) != envelope.checksum {
                return Err("it is damaged: its checksum doesn't match".into());
            }
            Ok((serde_json::from_value(envelope.description)?, arrays))
        };
        Ok(attempt().map_err(|cause| self.unreadable(path, &cause.to_string()))?)
    }

    pub fn unreadable(self, path: &Path, cause: &str) -> Diagnostic {
        let error =
            Diagnostic::error(Code::NotARun, format!("can't read the {}: {cause}", self.name)).file(path.display());
        error.help("it is written at the end of an epoch; if it was copied here, copy it again")
    }
}
