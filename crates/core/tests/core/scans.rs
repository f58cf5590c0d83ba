//! Synthetic volumes, and the files that hold them. The main crate's tests use them too.

use rand::RngExt;
use std::io::Write;

/// Axes count as in the files: the first is the fastest. Positions run to the left, the back and the head.
#[derive(Clone, Debug)]
pub struct Scan {
    pub sizes: [usize; 3],
    pub steps: [[f64; 3]; 3],
    pub origin: [f64; 3],
    pub values: Vec<i16>,
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// An image with a bright corner piece whose place changes with `number`, and its mask.
pub fn pair(number: u32) -> [Scan; 2] {
    let mut random = surefoot_core::random::stream(1, "scan", [number.into(), 0]);
    let corner: [usize; 3] = [random.random_range(2..8), random.random_range(2..6), random.random_range(1..4)];
    let mask = Scan::new([24, 20, 16], |at| {
        let inside =
            |lens: [usize; 3]| (0..3).all(|axis| (corner[axis]..corner[axis] + lens[axis]).contains(&at[axis]));
        (inside([10, 4, 3]) || inside([4, 9, 7])).into()
    });
    let values = mask.values.iter().map(|label| 300 * label + random.random_range(20..100)).collect();
    [Scan { values, ..mask.clone() }, mask]
}

/// Of each mask of [`pair`].
pub const LABELLED: u64 = 10 * 4 * 3 + 4 * 9 * 7 - 4 * 4 * 3;
pub const VOXELS: u64 = 24 * 20 * 16;

impl Scan {
    pub fn new(sizes: [usize; 3], mut value: impl FnMut([usize; 3]) -> i16) -> Self {
        let [width, height, depth] = sizes;
        let values =
            (0..width * height * depth).map(|nth| value([nth % width, nth / width % height, nth / width / height]));
        let steps = [[0.8, 0.0, 0.0], [0.0, 0.8, 0.0], [0.0, 0.0, 1.25]];
        Self { sizes, steps, origin: [-10.0, 20.0, 300.0], values: values.collect() }
    }

    pub fn at(&self, [x, y, z]: [usize; 3]) -> i16 {
        self.values[(z * self.sizes[1] + y) * self.sizes[0] + x]
    }

    pub fn position(&self, at: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|world| self.origin[world] + (0..3).map(|axis| at[axis] * self.steps[axis][world]).sum::<f64>())
    }

    /// The same voxels in the same places. The new nth axis is the old `order[nth]`, which may be reversed.
    pub fn reordered(&self, order: [usize; 3], reversed: [bool; 3]) -> Self {
        let old = |at: [usize; 3]| {
            let mut old = [0; 3];
            for nth in 0..3 {
                old[order[nth]] = if reversed[nth] { self.sizes[order[nth]] - 1 - at[nth] } else { at[nth] }
            }
            old
        };
        Self {
            steps: [0, 1, 2].map(|nth| self.steps[order[nth]].map(|along| if reversed[nth] { -along } else { along })),
            origin: self.position(old([0; 3]).map(|at| at as f64)),
            ..Self::new(order.map(|axis| self.sizes[axis]), |at| self.at(old(at)))
        }
    }

    /// About the axis from the front to the back.
    pub fn tilted(self, degrees: f64) -> Self {
        let (sine, cosine) = degrees.to_radians().sin_cos();
        Self { steps: self.steps.map(|[x, y, z]| [cosine * x - sine * z, y, sine * x + cosine * z]), ..self }
    }

    pub fn with_spacing(self, [x, y, z]: [f64; 3]) -> Self {
        Self { steps: [[x, 0.0, 0.0], [0.0, y, 0.0], [0.0, 0.0, z]], ..self }
    }

    pub fn mapped(self, value: impl Fn(i16) -> i16) -> Self {
        Self { values: self.values.iter().copied().map(value).collect(), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    pub fn spacing(&self) -> [f64; 3] {
        self.steps.map(|step| step.iter().map(|along| along * along).sum::<f64>().sqrt())
    }

    pub fn nifti(&self) -> Vec<u8> {
        let mut header = vec![0; 352];
        let mut put = |at: usize, bytes: Vec<u8>| header[at..][..bytes.len()].copy_from_slice(&bytes);
        let floats = |numbers: &[f64]| Vec::from_iter(numbers.iter().flat_map(|&number| (number as f32).to_le_bytes()));
        let [width, height, depth] = self.sizes.map(|len| len as i16);
        put(0, 348_i32.to_le_bytes().into());
        put(40, [3, width, height, depth, 1, 1, 1, 1].map(i16::to_le_bytes).concat());
        put(70, [4, 16].map(i16::to_le_bytes).concat());
        put(80, floats(&self.spacing()));
        put(108, floats(&[352.0]));
        put(254, vec![1]);
        for (world, sign) in [-1.0, -1.0, 1.0].into_iter().enumerate() {
            let row = [self.steps[0], self.steps[1], self.steps[2], self.origin].map(|vector| sign * vector[world]);
            put(280 + 16 * world, floats(&row));
        }
        put(344, b"n+1".into());
        [header, self.bytes()].concat()
    }

    /// `more` are the last lines of the header.
    pub fn nrrd_header(&self, more: &str) -> String {
        let vector = |vector: [f64; 3]| format!("({})", joined(vector, ","));
        format!(
            "NRRD0004\ntype: short\ndimension: 3\nspace: left-posterior-superior\nsizes: {}\nspace directions: {}\nspace origin: {}\n{more}\n\n",
            joined(self.sizes, " "),
            joined(self.steps.map(vector), " "),
            vector(self.origin)
        )
    }

    pub fn nrrd(&self) -> Vec<u8> {
        [self.nrrd_header("endian: little\nencoding: gzip").into_bytes(), gzip(&self.bytes())].concat()
    }

    pub fn metaimage_header(&self, data_file: &str) -> String {
        let directions =
            self.steps.iter().zip(self.spacing()).flat_map(|(step, spacing)| step.map(|along| along / spacing));
        format!(
            "NDims = 3\nTransformMatrix = {}\nOffset = {}\nElementSpacing = {}\nDimSize = {}\nElementType = MET_SHORT\nElementDataFile = {data_file}\n",
            joined(directions, " "),
            joined(self.origin, " "),
            joined(self.spacing(), " "),
            joined(self.sizes, " ")
        )
    }

    /// By the ending.
    pub fn file(&self, name: &str) -> Vec<u8> {
        match name.rsplit('.').next().unwrap() {
            "nii" => self.nifti(),
            "gz" => gzip(&self.nifti()),
            "nrrd" => self.nrrd(),
            _ => [self.metaimage_header("LOCAL").into_bytes(), self.bytes()].concat(),
        }
    }
}
