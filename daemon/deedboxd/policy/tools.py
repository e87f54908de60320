"""How common programs read their arguments.

Options are written as `f,force`: synonyms, with a trailing `=` on one that takes a value. An option that
is not listed may or may not take the next word, and both readings are tried, so a gap here can make a rule
cover more, and never less, than the option's own spelling.
"""

from msgspec import Struct


class Option(Struct, frozen=True):
    spellings: tuple[str, ...]
    takes_value: bool


Options = dict[str, Option]


class Tool(Struct, frozen=True, kw_only=True):
    options: Options = {}
    # The options of each subcommand.
    subcommands: dict[str, Options] = {}
    # Leading operands that stand for others.
    aliases: dict[tuple[str, ...], tuple[str, ...]] = {}
    # The subcommands whose operands are a list, in which any may come first. "" is the program itself.
    lists: frozenset[str] = frozenset()
    # Every option that takes a value before the first operand is listed.
    complete: bool = False
    # An option means one thing before the first operand, and another after it.
    scoped: bool = False
    # A long option may be cut short.
    abbreviates: bool = False
    # `-delete` is one option, and not six.
    whole_words: bool = False


def _options(text: str) -> Options:
    table: Options = {}
    for item in text.split():
        names = item.rstrip("=").split(",")
        spellings = tuple("-" + name if len(name) == 1 else "--" + name for name in names)
        table |= dict.fromkeys(spellings, Option(spellings, item.endswith("=")))
    return table


def _subcommands(**options: str) -> dict[str, Options]:
    return {name: _options(text) for name, text in options.items()}


def _aliases(text: str) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Reads `meaning=alias,alias`, where `+` joins words."""
    groups = (item.split("=") for item in text.split())
    return {
        tuple(alias.split("+")): tuple(filter(None, meaning.split("+")))
        for meaning, aliases in groups
        for alias in aliases.split(",")
    }


def _gnu(options: str) -> Tool:
    return Tool(options=_options(options), lists=frozenset({""}), complete=True, abbreviates=True)


def _tool(options: str, aliases: str = "", lists: str = "", **subcommands: str) -> Tool:
    return Tool(
        options=_options(options),
        aliases=_aliases(aliases),
        lists=frozenset(lists.split()),
        subcommands=_subcommands(**subcommands),
    )


def _interpreter(options: str) -> Tool:
    return Tool(options=_options(options), complete=True, scoped=True)


_PLACING = "f,force i,interactive v,verbose t,target-directory= T,no-target-directory S,suffix= "
_OWNING = "R,recursive v,verbose c,changes f,silent,quiet h,no-dereference reference= from="

FILE_UTILITIES = {
    "rm": _gnu("r,R,recursive f,force d,dir v,verbose interactive no-preserve-root preserve-root"),
    "rmdir": _gnu("p,parents v,verbose"),
    "unlink": _gnu(""),
    "shred": _gnu("f,force u,remove z,zero n,iterations= s,size= random-source="),
    "mv": _gnu(_PLACING + "n,no-clobber u,update"),
    "cp": _gnu(_PLACING + "r,R,recursive a,archive n,no-clobber l,link s,symbolic-link sparse= no-preserve="),
    "ln": _gnu(_PLACING + "s,symbolic n,no-dereference r,relative"),
    "install": _gnu(_PLACING + "d,directory m,mode= o,owner= g,group= s,strip strip-program="),
    "chmod": _gnu(_OWNING),
    "chown": _gnu(_OWNING),
    "chgrp": _gnu(_OWNING),
    "touch": _gnu("c,no-create d,date= r,reference= t= time="),
    "mkdir": _gnu("p,parents v,verbose m,mode="),
    "truncate": _gnu("c,no-create s,size= r,reference="),
}

# They read, and print what they find.
PRINTERS = frozenset(
    {"cat", "head", "tail", "grep", "egrep", "rg", "ls", "wc", "cut", "tr", "sort", "uniq", "diff", "jq"}
    | {"awk", "sed", "find", "xargs", "echo", "printf", "which", "sleep", "basename", "dirname"}
)

_SHELL = _interpreter("o= O= rcfile,init-file= l,login")
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
INTERPRETERS = {
    **dict.fromkeys(SHELLS, _SHELL),
    "python": _interpreter("c= W= X= check-hash-based-pycs="),
    "node": _interpreter("e,eval= p,print= r,require= import= loader= C,conditions= env-file= input-type="),
    "ruby": _interpreter("e= I= r= C="),
    "perl": _interpreter("e,E= I="),
    "php": _interpreter("r= d= c="),
}

_GIT = Tool(
    options=_options(
        "C= c= git-dir= work-tree= namespace= config-env= super-prefix= attr-source= shallow-file= "
        "p,paginate P,no-pager"
    ),
    subcommands=_subcommands(
        push="f,force force-with-lease force-if-includes d,delete u,set-upstream n,dry-run q,quiet v,verbose "
        "all,branches tags follow-tags mirror prune no-verify o,push-option= repo= receive-pack,exec=",
        commit="m,message= F,file= C,reuse-message= c,reedit-message= t,template= author= date= fixup= "
        "squash= trailer= a,all n,no-verify s,signoff q,quiet amend",
        add="A,all f,force u,update p,patch n,dry-run",
        rm="f,force r cached n,dry-run",
        reset="hard soft mixed merge keep q,quiet",
        clean="f,force d x X n,dry-run q,quiet e,exclude=",
        branch="d,delete f,force m,move c,copy r,remotes a,all u,set-upstream-to=",
        checkout="f,force b= B= orphan= q,quiet p,patch",
        switch="f,force,discard-changes c,create= C,force-create= d,detach",
        restore="s,source= S,staged W,worktree",
        tag="d,delete f,force a,annotate m,message= F,file= l,list",
        stash="m,message= u,include-untracked a,all q,quiet",
        merge="m,message= s,strategy= X,strategy-option= no-verify no-ff ff-only squash",
        rebase="i,interactive onto= x,exec= s,strategy= X,strategy-option=",
        fetch="f,force p,prune all depth=",
        pull="f,force r,rebase",
        config="global system local f,file= l,list",
        log="grep= author= S= G= n,max-count=",
        remote="v,verbose",
    ),
    aliases=_aliases("add=stage remote+remove=remote+rm"),
    lists=frozenset({"push", "fetch", "add", "rm", "restore", "checkout", "branch", "tag"}),
    complete=True,
    scoped=True,
    abbreviates=True,
)

_NPM = _tool(
    "g,global f,force D,save-dev s,silent q,quiet y,yes json dry-run if-present ignore-scripts workspaces "
    "verbose offline C,prefix= w,workspace= registry= loglevel= userconfig= cache= tag= access= otp=",
    "install=i,in,ins,inst,insta,instal,isnt,isnta,isntal,isntall,add uninstall=un,unlink,remove,rm,r "
    "run=run-script,rum,urn test=t,tst exec=x update=up,upgrade,udpate ci=clean-install,ic,install-clean "
    "publish=pu,pub,publ,publi,publis unpublish=unp,unpu,unpub,unpubl,unpubli,unpublis "
    "config=c init=create,innit link=ln ls=list view=v,info,show adduser=add-user owner=author",
    "install uninstall update",
)
_PIP = _tool(
    "q,quiet v,verbose isolated no-input no-cache-dir disable-pip-version-check require-virtualenv "
    "python= log= proxy= retries= timeout= cert= cache-dir= trusted-host=",
    lists="install uninstall download",
    install="U,upgrade user r,requirement= e,editable= c,constraint= i,index-url= t,target= f,find-links=",
    uninstall="y,yes r,requirement=",
)
_APT = _tool(
    "y,yes,assume-yes q,quiet o,option= c,config-file= t,target-release=", "", "install remove purge"
)
_CONTAINER_RUN = "d,detach i,interactive t,tty rm privileged v,volume= e,env= p,publish= u,user= w,workdir="
_DOCKER = _tool(
    "D,debug tls tlsverify H,host= context= config= log-level= tlscacert= tlscert= tlskey=",
    " ".join(f"{verb}=container+{verb}" for verb in ("run", "exec", "rm", "kill", "stop", "start", "cp"))
    + " push=image+push pull=image+pull build=image+build,buildx+build,builder+build "
    "rmi=image+rm,image+remove rm=container+remove ps=container+ls,container+list images=image+ls "
    "volume+rm=volume+remove network+rm=network+remove",
    "rm rmi kill stop",
    run=_CONTAINER_RUN,
    exec=_CONTAINER_RUN,
    rm="f,force v,volumes",
    rmi="f,force",
    system="f,force a,all volumes",
    compose="f,file= p,project-name= profile= env-file= project-directory= v,volumes d,detach",
)
_WHOLE_WORDS = Tool(whole_words=True)
_KUBECTL = _tool(
    "n,namespace= context= cluster= user= kubeconfig= s,server= token= as= v= request-timeout= "
    "f,filename= l,selector= o,output= c,container= A,all-namespaces all force insecure-skip-tls-verify",
    "delete+namespace=delete+ns,delete+namespaces delete+pod=delete+po,delete+pods "
    "delete+deployment=delete+deploy,delete+deployments get+secret=get+secrets",
)

TOOLS: dict[str, Tool] = {
    **FILE_UTILITIES,
    **INTERPRETERS,
    **dict.fromkeys(("cat", "less", "more", "tac", "nl", "strings", "base64", "tee", "dd"), _gnu("")),
    **dict.fromkeys(("head", "tail"), _gnu("n,lines= c,bytes=")),
    **dict.fromkeys(("find", "go", "java", "gcc", "clang", "openssl", "ffmpeg"), _WHOLE_WORDS),
    **dict.fromkeys(
        ("terraform", "tofu"), Tool(whole_words=True, complete=True, aliases=_aliases("workspace=env"))
    ),
    **dict.fromkeys(("apt", "apt-get"), _APT),
    **dict.fromkeys(("docker", "podman"), _DOCKER),
    **dict.fromkeys(("kubectl", "oc"), _KUBECTL),
    "git": _GIT,
    "npm": _NPM,
    "pip": _PIP,
    "env": _interpreter("u,unset= C,chdir= S,split-string= a,argv0="),
    "make": _gnu("C,directory= f,file,makefile= I,include-dir= o,old-file= W,what-if= n,dry-run j,jobs"),
    "sed": _gnu("i,in-place n,quiet,silent e,expression= f,file= E,r,regexp-extended"),
    "curl": Tool(
        options=_options(
            "X,request= d,data= H,header= o,output= T,upload-file= F,form= u,user= A,user-agent= x,proxy= "
            "K,config= m,max-time= w,write-out= k,insecure L,location s,silent S,show-error f,fail "
            "O,remote-name I,head"
        ),
        lists=frozenset({""}),
    ),
    "wget": _gnu("O,output-document= o,output-file= P,directory-prefix= q,quiet r,recursive"),
    "gh": _tool(
        "R,repo= hostname=",
        "pr+create=pr+new issue+create=issue+new repo+create=repo+new release+create=release+new "
        "pr+checkout=co secret+delete=secret+remove extension=ext,extensions",
        api="X,method= f,raw-field= F,field= H,header= q,jq= input= paginate",
        pr="admin auto b,body= t,title= d,delete-branch s,squash",
    ),
    "pnpm": _tool(
        "g,global r,recursive w,workspace-root s,silent C,dir= F,filter=",
        "install=i remove=rm,un,uninstall update=up,upgrade run=run-script test=t",
        "add install remove",
    ),
    "yarn": _tool("s,silent verbose cwd=", "publish=npm+publish", "add remove"),
    "cargo": _tool(
        "q,quiet v,verbose locked offline frozen color= config= C= Z= manifest-path= p,package=",
        "build=b check=c doc=d run=r test=t remove=rm",
        "add install",
    ),
    "uv": _tool("q,quiet v,verbose offline n,no-cache directory= project= cache-dir=", lists="add remove"),
    "helm": _tool(
        "n,namespace= kube-context= kubeconfig= debug", "uninstall=un,del,delete list=ls", "uninstall"
    ),
    "aws": _tool("profile= region= output= endpoint-url= query= debug no-cli-pager no-verify-ssl recursive"),
    "gcloud": _tool("project= account= configuration= format= verbosity= q,quiet"),
    "systemctl": _tool(
        "user system now q,quiet f,force no-pager H,host= M,machine= t,type=", lists="start stop restart"
    ),
}
UNKNOWN = Tool()
