//! Named arrays and one JSON description, in a safetensors file with a version and a checksum.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Array, Arrays};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::error::Error;
use std::io::{BufReader, Read};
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
    for array in arrays.values() {
        hasher.update(bytemuck::cast_slice(&array.values));
    }
    format!("{:016x}", hasher.digest())
}

impl Format {
    /// NaN and infinity are never written: they fail as [`Code::Diverged`].
    pub fn encode(self, description: &impl Serialize, arrays: &Arrays) -> Result<Vec<u8>> {
        if let Some((name, _)) =
            arrays.iter().find(|(_, array)| !array.values.iter().fold(true, |finite, value| finite & value.is_finite()))
        {
            return Err(Diagnostic::error(Code::Diverged, "the weights are not finite")
                .note(format!("{name} has overflowed"))
                .into());
        }
        let attempt = || -> std::result::Result<_, Box<dyn Error>> {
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
            Ok(safetensors::serialize(views, Some([(KEY.into(), serde_json::to_string(&envelope)?)].into()))?)
        };
        Ok(attempt()
            .map_err(|cause| Diagnostic::error(Code::Bug, format!("can't encode the {}: {cause}", self.name)))?)
    }

    /// Fails if a later release wrote the file. One that is missing or damaged passes.
    pub fn check_not_newer(self, path: &Path) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Header {
            __metadata__: std::collections::HashMap<String, String>,
        }
        let version = || {
            let mut file = files::open(path).ok()?;
            let mut len = [0; 8];
            file.read_exact(&mut len).ok()?;
            let header: Header = serde_json::from_reader(BufReader::new(file.take(u64::from_le_bytes(len)))).ok()?;
            serde_json::from_str::<serde_json::Value>(header.__metadata__.get(KEY)?).ok()?["version"].as_u64()
        };
        let Some(version) = version().filter(|&version| version > self.version.into()) else { return Ok(()) };
        let message = format!("the {} has format version {version}, which needs a newer Surefoot", self.name);
        let error = Diagnostic::error(Code::NotARun, message).file(path.display());
        Err(error.help("use the release that wrote it, or a later one").into())
    }

    pub fn read<T: DeserializeOwned>(self, path: &Path) -> Result<(T, Arrays)> {
        self.check_not_newer(path)?;
        let attempt = || -> std::result::Result<_, Box<dyn Error>> {
            let mut bytes = Vec::new();
            files::open(path)?.read_to_end(&mut bytes)?;
            let (_, header) = SafeTensors::read_metadata(&bytes)?;
            let text =
                header.metadata().as_ref().and_then(|metadata| metadata.get(KEY)).ok_or("Surefoot didn't write it")?;
            let envelope: Envelope<serde_json::Value> = serde_json::from_str(text)?;
            if envelope.format != self.name {
                return Err(format!("it is a {}", envelope.format).into());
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
