//! The names and labels by which looparena finds its containers and images in the engine.

/// The sandbox's folder when the container was created. Images inherit their container's labels.
pub const DIR_LABEL: &str = "looparena.dir";
/// The path of the panel's snapshot store when the container was created.
pub const STORE_LABEL: &str = "looparena.store";
/// A hash of the settings that cannot change once a container exists, except its image.
pub const SETTINGS_LABEL: &str = "looparena.settings";

/// The repository of the images that a journal's saved states name.
pub const SAVED: &str = "looparena-saved";
/// The repository of the images that hold the containers of unfinished runs.
pub const SUSPENDED: &str = "looparena-suspended";
