"""Our xacro expander against ROS's own, and against files that try to run code or never end."""

import time
from xml.etree import ElementTree

import numpy as np
import pytest
import xacro as reference

from robo_rl.errors import InputError
from robo_rl.robots.formats.ros_packages import Locator
from robo_rl.robots.formats.xacro import expand
from robo_rl.robots.formats.xml_tree import parse_xml
from robot_files import arm, box_mesh, inertial, load, mesh, warned, write

SAMPLES = {
    "properties": """
        <xacro:property name="area" value="${side ** 2}"/><xacro:property name="side" value="3"/>
        <xacro:property name="side" default="9"/><xacro:property name="code" value="'007'"/>
        <xacro:property name="early" value="${side}" lazy_eval="false"/><xacro:property name="side" value="4"/>
        <xacro:property name="pair" value="${[1, 2.5]}"/><xacro:property name="tag" value="1_0"/>
        <a b="${area} ${early} ${code} ${pair[-1]} ${tag} $${kept} $5" c="${radians(90) / math.pi}"/>""",
    "macros": """
        <xacro:property name="outer" value="7"/>
        <xacro:macro name="leg" params="side reach:=${1 + 1} xyz:='0 0 1' outer:=^ other:=^|5 none:='' *pose **more">
          <leg name="${side}_leg${none}" v="${reach * outer + other}" xyz="${xyz}">
            <xacro:insert_block name="pose"/><xacro:insert_block name="more"/></leg>
          <xacro:property name="last" value="${side}" scope="parent"/>
        </xacro:macro>
        <xacro:leg side="left"><origin z="${outer}"/><any><b/><c/></any></xacro:leg>
        <xacro:call macro="${'l' + 'eg'}" side="right" reach="0.5"><origin/><any/></xacro:call><a b="${last}"/>""",
    "recursion": """
        <xacro:macro name="chain" params="n">
          <xacro:if value="${n > 0}"><a n="${n}"/><xacro:chain n="${n - 1}"/></xacro:if>
          <xacro:unless value="${n}"><end/></xacro:unless>
        </xacro:macro><xacro:chain n="60"/>""",
    "arguments": """
        <xacro:arg name="size" default="1"/><xacro:arg name="arm" default="false"/>
        <xacro:if value="$(arg arm)"><arm/></xacro:if><a b="${$(arg size) * 2}" c="${xacro.arg('size') * 2}"/>""",
    "includes": """
        <xacro:include filename="sub/parts.xacro"/><xacro:include filename="sub/parts.xacro" ns="kit"/>
        <xacro:include filename="gone.xacro" optional="true"/>
        <xacro:property name="width" value="1"/><xacro:part/><xacro:kit.part/><a b="${kit.width}"/>""",
    "yaml": """
        <xacro:property name="data" value="${xacro.load_yaml('sub/data.yaml')}"/>
        <a b="${data.hip.limit} ${data['legs'][1]} ${data.get('tail', 0)} ${'hip' in data} ${len(data.legs)}"/>""",
    "dynamic": """
        <xacro:property name="block"><b c="${late}"/></xacro:property><xacro:property name="late" value="x"/>
        <xacro:element xacro:name="${late}"><xacro:attribute name="k" value="${1 if late == 'x' else 2}"/>
          <xacro:insert_block name="block"/></xacro:element>""",
}


def document(body):
    return f'<robot xmlns:xacro="http://www.ros.org/wiki/xacro">{body}</robot>'


def expanded(folder, body, **arguments):
    path = write(folder / "robot.xacro", document(body))
    return expand(parse_xml(path.read_text()), Locator(path, ()), arguments, [])


def outline(element):
    return [(child.tag, child.attrib, outline(child)) for child in element]


def assert_as_in_ros(folder, body, **arguments):
    ours = expanded(folder, body, **arguments)
    theirs = reference.process_file(str(folder / "robot.xacro"), mappings=dict(arguments))
    assert outline(ours) == outline(ElementTree.fromstring(theirs.toxml())) != []


@pytest.mark.parametrize("name", SAMPLES)
def test_expands_as_ros_does(tmp_path, name):
    macro = '<xacro:macro name="part"><part w="${width}"/></xacro:macro>'
    write(tmp_path / "sub/parts.xacro", document(f'<xacro:include filename="sizes.xacro"/>{macro}'))
    write(tmp_path / "sub/sizes.xacro", document('<xacro:property name="width" value="0.25"/>'))
    write(tmp_path / "sub/data.yaml", "hip: {limit: !degrees 90}\nlegs: [left, right]")
    assert_as_in_ros(tmp_path, SAMPLES[name], **({"size": "4"} if name == "arguments" else {}))


@pytest.mark.parametrize("seed", range(5))
def test_random_arithmetic_agrees_with_ros(tmp_path, seed):
    rng = np.random.default_rng(seed)
    forms = ["({} + {})", "{} - {}", "{} * {}", "-{} / 7", "{} // 2", "{} % 3", "({}) ** 2", "min({}, {})", "sin({})"]
    forms += ["({} if {} > 1 else {})", "({} and {})", "({} or {})", "(0 &lt; {} &lt;= {})", "round({}, 2)"]

    def term(depth):
        if not depth:
            return rng.choice(["0", "2", "3", "0.5", "pi", "True"])
        return rng.choice(forms).format(*(term(depth - 1) for _ in range(3)))

    assert_as_in_ros(tmp_path, "".join(f'<a b="${{{term(3)}}}"/>' for _ in range(100)))


def test_xacro_robot_finds_its_packages_and_skips_what_only_gazebo_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHT", "9")
    write(tmp_path / "parts/finger.stl", box_mesh())
    write(tmp_path / "parts/mass.xacro", document('<xacro:property name="mass" value="$(optenv WEIGHT 2)"/>'))
    head = '<xacro:include filename="$(find parts)/mass.xacro"/><gazebo><a b="$(arg unset)"/></gazebo>'
    text = arm(inertial("${mass}"), mesh("file://$(find parts)/finger.stl")).replace("<link", f"{head}<link", 1)
    robot = load(tmp_path / "hand/urdf", text)
    assert (robot.mass, len(robot.shapes)) == (3, 1) and warned(robot, "WEIGHT")
    assert load(tmp_path / "hand/urdf", text, xacro_args={"WEIGHT": "4"}).mass == 5
    with pytest.raises(InputError, match=r"'WIEGHT'. Did you mean 'WEIGHT'"):
        load(tmp_path / "hand/urdf", text, xacro_args={"WIEGHT": "4"})


@pytest.mark.parametrize(
    "attack",
    [
        "${open('MARK', 'w')}",
        "${__import__('pathlib').Path('MARK').touch()}",
        "${xacro.load_yaml.__globals__}",
        "${().__class__.__base__.__subclasses__()}",
        "${str.format('{0.__class__}', 1)}",
        "${(lambda: 1)()}",
        "${[x for x in (1, 2)]}",
        "${(x := 1)}",
        "${dict[1]}",
        "${load_yaml('code.yaml')}",
        "$(eval open('MARK', 'w'))",
        "$(command touch MARK)",
    ],
)
def test_expressions_cannot_run_code(tmp_path, attack):
    mark = tmp_path / "mark"
    write(tmp_path / "code.yaml", f"!!python/object/apply:os.mkdir ['{mark}']")
    with pytest.raises(InputError):
        expanded(tmp_path, f'<a b="{attack.replace("MARK", str(mark))}"/>')
    assert not mark.exists()


def doubling(first, step, use):
    return first + "".join(step.replace("NEW", f"x{n + 1}").replace("OLD", f"x{n}") for n in range(60)) + use


START, USE = '<xacro:property name="x0" value="ab"/>', '<a b="${x60}"/>'
FAULTS = {
    "steps": doubling(
        '<xacro:macro name="x0"/>', '<xacro:macro name="NEW"><xacro:OLD/><xacro:OLD/></xacro:macro>', "<xacro:x60/>"
    ),
    "grows past": doubling(START, '<xacro:property name="NEW" value="${OLD}${OLD}"/>', USE),
    "items or characters": doubling(START, '<xacro:property name="NEW" value="${[OLD, OLD]}"/>', USE),
    "a value grows": doubling(START.replace("ab", "9"), '<xacro:property name="NEW" value="${OLD * OLD}"/>', USE),
    "in macro 'm'.*recursive": '<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>',
    "range error": '<a b="${9 ** 9 ** 9}"/>',
    "repeats": "<a b=\"${'a' * 10 ** 12}\"/>",
    "formatted": "<a b=\"${'%999999999d' % 1}\"/>",
    "past the limit": '<a b="${range(10 ** 12)}"/>',
    "aliases multiply": "<a b=\"${load_yaml('aliases.yaml')}\"/>",
    "multiply": "<a b=\"${load_yaml('merges.yaml')}\"/>",
    "includes itself": '<xacro:include filename="robot.xacro"/>',
    "'p' is defined by itself": '<xacro:property name="p" value="${p}"/><a b="${p}"/>',
    "'width' is not defined": '<a b="${width}"/>',
    "division by zero": '<a b="${1 / 0}"/>',
    "never closed": '<a b="${1"/>',
    "--xacro-args size:=VALUE": '<a b="$(arg size)"/>',
    "macro 'leg' is not defined": "<xacro:leg/>",
    "without its parameter 'side'": '<xacro:macro name="leg" params="side"/><xacro:leg/>',
    "no parameter 'side'": '<xacro:macro name="leg"/><xacro:leg side="1"/>',
    "Give true or false": '<xacro:if value="maybe"/>',
    "package://gone/a.xacro is missing.*--package-path": '<xacro:include filename="$(find gone)/a.xacro"/>',
}


@pytest.mark.parametrize("cause", FAULTS)
def test_faults_and_bombs_are_refused_quickly(tmp_path, cause):
    write(tmp_path / "aliases.yaml", doubling("x0: &x0 [1]\n", "NEW: &NEW [*OLD, *OLD]\n", ""))
    write(tmp_path / "merges.yaml", f"- &all {dict.fromkeys(range(1000), 0)}\n" + "- <<: *all\n" * 1500)
    start = time.process_time()
    with pytest.raises(InputError, match=cause):
        expanded(tmp_path, FAULTS[cause])
    assert time.process_time() - start < 10
