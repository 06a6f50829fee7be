crate::string_enum! {
    /// The mechanism that confines a session.
    #[derive(Default)]
    pub enum Confinement {
        Namespaces,
        Landlock,
        Seatbelt,
        #[default]
        None,
    }
}
