# The stand-in's command port. Real Tcl parses each line, in a safe interpreter whose CarMaker
# commands are answered by carmaker.py over standard input and output, in hexadecimal.

proc forward {args} {
    puts [join [lmap word $args {string cat x[binary encode hex [encoding convertto utf-8 $word]]}]]
    flush stdout
    if {[gets stdin line] < 0} exit
    set text [encoding convertfrom utf-8 [binary decode hex [string range $line 1 end]]]
    switch [string index $line 0] {
        O {return $text}
        E {error $text}
        default {close $::client; return}
    }
}

proc serve {channel} {
    set ::client $channel
    if {[catch {gets $channel line} count] || [eof $channel]} {close $channel; return}
    if {$count <= 0} return
    set failed [catch {$::gui eval $line} result]
    catch {
        if {$failed} {
            puts $channel E$result
        } elseif {$result ne ""} {
            puts $channel O$result
        }
        puts $channel ""
    }
}

proc accept {channel address port} {
    fconfigure $channel -blocking 0 -buffering line -translation {auto crlf} -encoding utf-8
    fileevent $channel readable [list serve $channel]
}

set gui [interp create -safe]
foreach name $argv {$gui alias $name forward $name}
$gui eval {trace add variable ::HIL(SaveMode) read {apply {args {set ::HIL(SaveMode) [HIL]}}}}
set server [socket -server accept -myaddr 127.0.0.1 0]
puts [lindex [fconfigure $server -sockname] 2]
flush stdout
fileevent stdin readable exit
vwait forever
