from localcluster.conda import relocate_scripts


def test_scripts_get_the_python_that_containers_see(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "accelerate").write_text(f"#!{programs}/python\nimport sys\n")
    (programs / "accelerate").chmod(0o755)
    binary = f"\x7fELF {programs}/python"
    (programs / "python").write_text(binary)

    relocate_scripts(tmp_path, "/opt/image")

    assert (programs / "accelerate").read_text() == "#!/opt/image/bin/python\nimport sys\n"
    assert (programs / "accelerate").stat().st_mode & 0o111
    assert (programs / "python").read_text() == binary
