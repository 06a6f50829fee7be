crate::string_enum! {
    pub enum ScreenState {
        Locked,
        Unlocked,
        /// No source reports the screen's state.
        Unwatched,
    }
}
