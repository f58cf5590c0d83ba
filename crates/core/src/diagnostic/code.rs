//! The stable codes. Each has a section in docs/diagnostics.md, which `explain` prints.

macro_rules! codes {
    ($($name:ident = $id:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Code { $($name,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn id(self) -> &'static str {
                match self { $(Self::$name => $id,)* }
            }
        }
    };
}

codes! {
    ConfigFile = "C001",
    Syntax = "C002",
    UnknownKey = "C003",
    BadValue = "C004",
    Conflict = "C005",
    TooSmall = "C006",
    OutputExists = "C007",
    NotARun = "C008",
    SmallBatch = "C009",
    Usage = "C010",
    RunInUse = "C011",
    CannotResume = "C012",
    Pretrained = "C013",
    Model = "C014",
    Parent = "C015",
    NoData = "D001",
    Layout = "D002",
    Unpaired = "D003",
    UnknownLabel = "D004",
    DoublePartner = "D005",
    Unreadable = "D006",
    Unsupported = "D007",
    SizeMismatch = "D008",
    ArrayShape = "D009",
    Pages = "D010",
    BlankSamples = "D011",
    NotFinite = "D012",
    ConstantImage = "D013",
    MixedRanges = "D014",
    MixedChannels = "D015",
    Orientation = "D016",
    Swapped = "D017",
    MaybeIgnore = "D018",
    MixedConventions = "D019",
    NeedsLabelMap = "D020",
    ClassCount = "D021",
    NoForeground = "D022",
    SoftMasks = "D023",
    AbsentClass = "D024",
    BlendedLabels = "D025",
    PerFileLabels = "D026",
    InvertedMask = "D027",
    ThinObjects = "D028",
    Imbalance = "D029",
    EmptySplit = "D030",
    SplitList = "D031",
    Copies = "D032",
    Groups = "D033",
    TestIsValidation = "D034",
    LeftOut = "D035",
    Labels = "D036",
    PyTorch = "D037",
    Changed = "D038",
    FarFromTraining = "D039",
    Predictions = "D040",
    NoDataValue = "D041",
    Misfit = "D042",
    ConflictingMasks = "D043",
    SplitsDiffer = "D044",
    Shapes = "D045",
    Sides = "D046",
Geometry = "D047",
Misplaced = "D048",
Spacing = "D049",
Hounsfield = "D050",
Volumes = "D051",
    NoDevice = "S001",
    DeviceFault = "S002",
    CannotWrite = "S003",
    Precision = "S004",
    Memory = "S005",
    NoDriver = "S006",
    OldDriver = "S007",
    HiddenCard = "S008",
    NoNvrtc = "S009",
    NvrtcMismatch = "S010",
    FullCard = "S011",
    WrongResults = "S012",
    Hang = "S013",
    Killed = "S014",
    DamagedCheckpoint = "S015",
    PyTorchBuild = "S016",
    Download = "S017",
    BadArchive = "S018",
    Jobs = "S019",
    FolderGone = "S020",
    DamagedCache = "S021",
    Diverged = "T001",
    NotLearning = "T002",
    NeverPredicted = "T003",
    Interrupted = "I001",
    Bug = "B001",
}

impl Code {
    /// The process's exit code when this is the error that stops it.
    pub fn exit_code(self) -> u8 {
        match self.id().as_bytes()[0] {
            b'C' => 2,
            b'D' => 3,
            b'S' => 4,
            b'T' => 5,
            b'I' => 130,
            _ => 1,
        }
    }
}

impl serde::Serialize for Code {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}

impl<'de> serde::Deserialize<'de> for Code {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?;
        Self::ALL.iter().copied().find(|code| code.id() == id).ok_or_else(|| serde::de::Error::custom("unknown code"))
    }
}
