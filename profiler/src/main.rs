fn main() -> std::process::ExitCode {
    jprof::commands::main()
}
